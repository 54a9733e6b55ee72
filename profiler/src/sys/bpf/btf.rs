//! Where the kernel's structures have their members, from its type information.

/// Anonymous structures and unions are followed this deep.
const MOST_DEPTH: usize = 4;
/// The kinds of types that have members.
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// Each type's record, and each of its members, is of three words.
const RECORD_BYTES: usize = 12;

struct Type<'a> {
    name: u32,
    kind: u32,
    /// What follows the record.
    rest: &'a [u8],
}

pub struct Btf<'a> {
    /// By their ids, less one.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

/// The first of these types, unless it is of a kind that is newer than this code.
fn first_type(bytes: &[u8]) -> Option<Type<'_>> {
    let info = word(bytes, 1)?;
    let (kind, entries) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
    let length = match kind {
        // Pointers, forward declarations, typedefs, qualifiers, functions, floats and tags of types
        2 | 7..=12 | 16 | 18 => 0,
        // Integers, variables and tags of declarations
        1 | 14 | 17 => 4,
        // Arrays
        3 => 12,
        // Enums and prototypes
        6 | 13 => 8 * entries,
        // Sections of data and 64-bit enums, besides these
        STRUCT | UNION | 15 | 19 => 12 * entries,
        _ => return None,
    };
    Some(Type { name: word(bytes, 0)?, kind, rest: bytes.get(RECORD_BYTES..)?.get(..length)? })
}

impl<'a> Btf<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Btf<'a>> {
        let body = file.strip_prefix(b"\x9f\xeb").and(file.get(word(file, 1)? as usize..))?;
        let part =
            |index| body.get(word(file, index)? as usize..)?.get(..word(file, index + 1)? as usize);
        let (mut records, mut types) = (part(2)?, Vec::new());
        while let Some(next) = first_type(records) {
            records = &records[RECORD_BYTES + next.rest.len()..];
            types.push(next);
        }
        Some(Btf { types, strings: part(4)? })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text = self.strings.get(offset as usize..).unwrap_or_default();
        text.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn offset_in(&self, outer: &Type, name: &str, depth: usize) -> Option<u32> {
        if ![STRUCT, UNION].contains(&outer.kind) || depth > MOST_DEPTH {
            return None;
        }
        for member in outer.rest.chunks(RECORD_BYTES) {
            // It is in bits, and its top byte may be the width of a bit field.
            let offset = (word(member, 2)? & 0xff_ffff) / 8;
            if self.is_named(word(member, 0)?, name) {
                return Some(offset);
            }
            if word(member, 0)? == 0
                && let Some(inner) = self.types.get((word(member, 1)? as usize).checked_sub(1)?)
                && let Some(inside) = self.offset_in(inner, name, depth + 1)
            {
                return Some(offset + inside);
            }
        }
        None
    }

    /// In bytes.
    pub fn offset_of(&self, structure: &str, member: &str) -> Option<u32> {
        let mut named = self.types.iter().filter(|each| self.is_named(each.name, structure));
        named.find_map(|outer| self.offset_in(outer, member, 0))
    }
}

#[cfg(test)]
mod tests {
    use arcprof_testkit::Folder;

    use super::*;

    #[test]
    fn a_member_is_found_where_the_compiler_has_put_it() {
        let folder = Folder::new("unused");
        let source = "enum state { ON } state; int (*hook)(int);\n\
                      struct task { char name[16]; int flag : 3; struct { long first; void *second; }; } task;";
        folder.write("types.c", source);
        folder.run("gcc -gbtf -c types.c && objcopy --dump-section .BTF=types types.o");
        let file = std::fs::read(folder.path("types")).unwrap();
        let btf = Btf::parse(&file).unwrap();
        let found = ["name", "first", "second", "sec"].map(|member| btf.offset_of("task", member));
        assert_eq!(found, [Some(0), Some(24), Some(32), None]);
        assert!(Btf::parse(&file[..40]).is_none());
    }
}
