//! Fitting functions' names into few columns, so that they can still be read and told apart.

use std::cell::{OnceCell, RefCell};

use rustc_hash::FxHashMap;
use unicode_width::UnicodeWidthStr;

use super::words::abridge;
use crate::profile::printable;
use crate::profile::signature::{Scope, Signature, past_brackets};

/// A class keeps this many columns, however long its method's name is.
const LEAST_CLASS: usize = 7;

/// `map<int, set<int>>` becomes `map<…>`.
fn without_arguments(text: &str) -> String {
    let (mut short, mut rest) = (String::new(), text);
    while let Some((start, end)) =
        rest.find('<').and_then(|at| Some((at, past_brackets(rest, at)?)))
    {
        short.extend([&rest[..start], "<…>"]);
        rest = &rest[end..];
    }
    short + rest
}

/// A lambda loses its parameters, and a conversion all but the name of its type. Rust's
/// `<path::Type<T> as Trait>` becomes `Type`.
fn stem(scope: &Scope) -> String {
    let stem = scope.stem;
    if stem.starts_with("operator ") {
        let bare = without_arguments(stem).replace("<…>", "");
        let words = bare.split(' ').filter_map(|word| word.rsplit("::").next());
        return Vec::from_iter(words).join(" ");
    }
    if let Some((_, number)) = stem.rsplit_once(')').filter(|_| stem.starts_with("{lambda")) {
        return format!("{{lambda{number}");
    }
    let Some(inner) = stem.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
        return stem.into();
    };
    let inner = without_arguments(inner).replace("<…>", "");
    let of_type = inner.split(" as ").next().and_then(|subject| subject.rsplit(" for ").next());
    of_type.and_then(|path| path.rsplit("::").next()).unwrap_or(stem).into()
}

/// The scopes without their types. The call of a lambda goes by the lambda's own name.
fn stems(signature: &Signature) -> Vec<String> {
    let mut stems = Vec::from_iter(signature.scopes.iter().map(stem));
    if let [.., lambda, call] = &stems[..]
        && lambda.starts_with("{lambda")
        && call == "operator()"
    {
        stems.pop();
    }
    stems
}

/// The columns that `Class::method` takes.
pub fn least_width(name: &str) -> usize {
    let stems = stems(&Signature::of(name));
    stems[stems.len().saturating_sub(2)..].join("::").width()
}

/// Fits a function's name into `width` columns. Its return type and template arguments go first,
/// then its parameters, its outer scopes, and the suffix of a clone. `Class::method` stays to the last.
pub fn shorten(name: &str, width: usize) -> String {
    let name = printable(name);
    if name.width() <= width {
        return name;
    }
    let signature = Signature::of(&name);
    let (stems, clone) = (stems(&signature), &signature.clone);
    let written = |has_parameters: bool| {
        let scope = |scope: &Scope| {
            let parameters = match scope.parameters {
                all if has_parameters || all.len() <= "()".len() => without_arguments(all),
                _ => "(…)".into(),
            };
            let arguments = without_arguments(scope.arguments);
            // `operator<` must not come to look like `operator<<`.
            let gap = if scope.stem.ends_with('<') && !arguments.is_empty() { " " } else { "" };
            format!("{}{gap}{arguments}{parameters}{}", stem(scope), scope.qualifiers)
        };
        Vec::from_iter(signature.scopes.iter().map(scope)).join("::")
    };
    let last_two = stems.len().saturating_sub(2);
    let inner = (last_two.saturating_sub(width).max(1)..=last_two)
        .map(|outer| format!("…::{}", stems[outer..].join("::")));
    let forms = [true, false].into_iter().map(written).chain([stems.join("::")]).chain(inner);
    let mut forms = forms.chain([stems[last_two..].join("::")]).map(|form| form + clone);
    forms.find(|form| form.width() <= width).unwrap_or_else(|| {
        let method = &stems[stems.len() - 1];
        match &stems[last_two..] {
            [class, _] if width >= 2 * LEAST_CLASS => {
                let class =
                    abridge(class, width.saturating_sub(method.width() + 2).max(LEAST_CLASS));
                format!("{class}::{}", abridge(method, width - class.width() - 2))
            }
            _ => abridge(method, width),
        }
    })
}

/// Shortens some names, and gives a number to each that would then look like another.
pub struct Shortener<'a> {
    /// Each with its kind. Names of different kinds are told apart in some other way.
    names: Vec<(&'a str, bool)>,
    families: OnceCell<Families>,
    /// By family and width, how many members have each short form.
    forms: RefCell<FxHashMap<(usize, usize), FxHashMap<String, usize>>>,
}

/// Names can come to look alike only if their methods end alike, and those are a family.
struct Families {
    members: Vec<Vec<usize>>,
    /// By name: its family, and its number there.
    places: Vec<(usize, usize)>,
}

impl Families {
    fn of(names: &[(&str, bool)]) -> Families {
        let mut by_ending = FxHashMap::default();
        let mut families = Families { members: Vec::new(), places: Vec::new() };
        for (index, &(name, kind)) in names.iter().enumerate() {
            let name = printable(name);
            let method = stems(&Signature::of(&name)).pop().unwrap_or_default();
            let ending = String::from_iter(method.chars().rev().take(3));
            let family = *by_ending.entry((ending, kind)).or_insert(families.members.len());
            if family == families.members.len() {
                families.members.push(Vec::new());
            }
            families.members[family].push(index);
            families.places.push((family, families.members[family].len()));
        }
        families
    }
}

impl<'a> Shortener<'a> {
    pub fn new(names: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let names = names.into_iter().collect();
        Shortener { names, families: OnceCell::new(), forms: RefCell::default() }
    }

    /// The name at this index, as no other one looks. A name that fits is left as it is, unless
    /// it `has_namesake`.
    pub fn fit(&self, index: usize, width: usize, has_namesake: bool) -> String {
        let tag = self.number(index, width, has_namesake).map(tag).unwrap_or_default();
        shorten(self.names[index].0, width.saturating_sub(tag.len())) + &tag
    }

    /// The number that a name needs in this width, if it would look like another.
    pub fn number(&self, index: usize, width: usize, has_namesake: bool) -> Option<usize> {
        let name = self.names[index].0;
        let short = shorten(name, width);
        if !has_namesake && short == printable(name) {
            return None;
        }
        let families = self.families.get_or_init(|| Families::of(&self.names));
        let (family, number) = families.places[index];
        let mut forms = self.forms.borrow_mut();
        let counts = forms.entry((family, width)).or_insert_with(|| {
            let mut counts = FxHashMap::default();
            for &member in &families.members[family] {
                *counts.entry(shorten(self.names[member].0, width)).or_default() += 1;
            }
            counts
        });
        (counts[&short] > 1).then_some(number)
    }
}

/// How a name's number is written after it.
pub fn tag(number: usize) -> String {
    format!(" #{number}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;
    use crate::profile::generate::seeded;

    const ALIKE: &str = r"(n::)?(long_[ab]_class|c)(<[ab]>)?::(long_[ab]_method|f)\([ab]\)";

    #[test]
    fn a_long_name_loses_its_least_telling_parts_first() {
        let name = "std::vector<int, std::allocator<int>>::push_back(int const&)";
        assert_eq!(shorten(name, 80), name);
        assert_eq!(shorten(name, 40), "std::vector<…>::push_back(int const&)");
        assert_eq!(shorten(name, 30), "std::vector<…>::push_back(…)");
        assert_eq!(shorten(name, 22), "std::vector::push_back");
        assert_eq!(shorten(name, 20), "…::vector::push_back");
        assert_eq!(shorten(name, 17), "vector::push_back");
        let clone = "double* (anonymous namespace)::merge<double*>(double*) [clone .isra.0]";
        assert_eq!(shorten(clone, 30), "merge<…>(double*).isra.0");
        assert_eq!(shorten("find_in_table.lto_priv.0", 20), "find_in_table");
        assert_eq!(shorten("set::operator=(std::set const&)", 20), "set::operator=(…)");
        assert_eq!(shorten("operator new[](unsigned long)", 20), "operator new[](…)");
        assert_eq!(shorten("operator<<(stream<char>&, int)", 27), "operator<<(stream<…>&, int)");
    }

    #[test]
    fn a_method_keeps_its_class_and_a_lambda_its_function() {
        let name = "__gnu_cxx::__normal_iterator<int*, std::vector<int>>::operator*() const";
        assert_eq!(shorten(name, 28), "__normal_iterator::operator*");
        assert_eq!(shorten(name, 23), "__no…terator::operator*");
        let lambda = "shop::rank(int)::{lambda(A const&, A const&)#2}::operator()(A, A) const";
        assert_eq!(shorten(lambda, 24), "shop::rank::{lambda#2}");
        assert_eq!(shorten("<alloc::vec::Vec<T, A> as core::ops::Drop>::drop", 20), "Vec::drop");
    }

    #[test]
    fn a_plt_entry_a_conversion_and_a_comparison_keep_their_names() {
        let entry =
            "std::ctype<char> const& std::use_facet<std::ctype<char>>(std::locale const&)@plt";
        assert_eq!(shorten(entry, 20), "std::use_facet@plt");
        let conversion = "Vec::operator std::vector<int, std::allocator<int>> const&() const";
        assert_eq!(shorten(conversion, 28), "Vec::operator vector const&");
        assert_eq!(shorten("bool Vec::operator< <int>(int*)", 26), "Vec::operator< <…>(int*)");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(shorten("計算する関数の名前", 9), "計…名前");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn different_names_never_look_alike(
            names in btree_set(ALIKE, 30),
            width in 12..40_usize,
        ) {
            let shortener = Shortener::new(names.iter().map(|name| (&**name, false)));
            let labels = BTreeSet::from_iter((0..30).map(|at| shortener.fit(at, width, false)));
            prop_assert_eq!(labels.len(), 30);
            prop_assert!(labels.iter().all(|label| label.width() <= width), "{labels:?}");
        }
    }
}
