//! The table by which a function's exceptions find their landing pads. C++, Rust, Ada and D share its form.

use gimli::{DwEhPe, EndianSlice, LittleEndian, Reader, constants};

use super::cfi::Bytes;

/// A number in this encoding, as yet without its base.
fn number(bytes: &mut Bytes, encoding: DwEhPe) -> Option<u64> {
    let value = match encoding.format() {
        constants::DW_EH_PE_uleb128 => bytes.read_uleb128(),
        constants::DW_EH_PE_sleb128 => bytes.read_sleb128().map(|value| value as u64),
        constants::DW_EH_PE_udata2 => bytes.read_u16().map(u64::from),
        constants::DW_EH_PE_udata4 => bytes.read_u32().map(u64::from),
        constants::DW_EH_PE_sdata4 => bytes.read_i32().map(|value| value as u64),
        constants::DW_EH_PE_absptr | constants::DW_EH_PE_udata8 | constants::DW_EH_PE_sdata8 => {
            bytes.read_u64()
        }
        _ => return None,
    };
    value.ok()
}

/// `table` has the bytes from its `address` on. It is `None` if they are not understood.
pub fn read(function: u64, address: u64, table: &[u8]) -> Option<Vec<u64>> {
    let bytes = &mut EndianSlice::new(table, LittleEndian);
    let base = match DwEhPe(bytes.read_u8().ok()?) {
        constants::DW_EH_PE_omit => function,
        encoding if encoding.is_indirect() => return None,
        encoding => match encoding.application() {
            constants::DW_EH_PE_absptr => number(bytes, encoding)?,
            constants::DW_EH_PE_pcrel => (address + 1).wrapping_add(number(bytes, encoding)?),
            _ => return None,
        },
    };
    let has_types = DwEhPe(bytes.read_u8().ok()?) != constants::DW_EH_PE_omit;
    if has_types {
        bytes.read_uleb128().ok()?;
    }
    let (encoding, length) = (DwEhPe(bytes.read_u8().ok()?), bytes.read_uleb128().ok()?);
    let (calls, mut pads) = (&mut bytes.split(length as usize).ok()?, Vec::new());
    while !calls.is_empty() {
        let [_start, _length, pad] = [(); 3].map(|()| number(calls, encoding));
        let _action = calls.read_uleb128().ok()?;
        if pad? != 0 {
            pads.push(base.wrapping_add(pad?));
        }
    }
    Some(pads)
}
