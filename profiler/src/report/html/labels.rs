//! The labels of functions in a browser, where `web/names.js` cuts them further as room requires.

use crate::profile::signature::Signature;
use crate::profile::{FunctionId, Profile};
use crate::report::names::Names;
use crate::report::shorten::{least_width, shorten};

/// The columns of a label, unless names are never to be shortened.
const WIDTH: usize = 72;
/// A name with any of these is shortened even if it fits.
const CLUTTER: [&str; 4] = ["<", "[abi:", " [clone ", "(anonymous namespace)"];

pub struct Labels<'a> {
    profile: &'a Profile,
    pub names: Names<'a>,
    is_wide: bool,
}

impl<'a> Labels<'a> {
    /// With a `width` of `usize::MAX`, names stay whole.
    pub fn new(profile: &'a Profile, width: usize) -> Self {
        Labels { profile, names: Names::new(profile), is_wide: width == usize::MAX }
    }

    /// A name without its return type and template arguments. It ends in the number that the text
    /// gives it, if its `Class::method` is also that of another function.
    pub fn of(&self, id: FunctionId) -> String {
        let name = &self.profile[id].name;
        if self.is_wide {
            return shorten(name, usize::MAX);
        }
        let has_clutter = CLUTTER.iter().any(|it| name.contains(it));
        let width = if has_clutter { WIDTH.min(name.len() - 1) } else { WIDTH };
        let label = shorten(name, width).replace(" <…>", "").replace("<…>", "");
        // The suffix of a clone is cut only where it follows parameters.
        let suffix = if name.contains('(') { 0 } else { Signature::of(name).clone.len() };
        let briefest = self.names.label("", id).fit(least_width(name) + suffix);
        let after_sign = briefest.rsplit_once(" #").and_then(|(_, rest)| rest.split(' ').next());
        match after_sign.and_then(|number| number.parse::<usize>().ok()) {
            Some(number) => format!("{label} #{number}"),
            None => label,
        }
    }
}
