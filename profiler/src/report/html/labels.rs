//! The labels of functions in a browser, where `web/names.js` cuts them further as room requires.

use crate::profile::signature::Signature;
use crate::profile::{FunctionId, Profile};
use crate::report::names::Names;
use crate::report::shorten::{least_width, shorten, tag};

/// The columns of a label, unless names are never to be shortened.
const WIDTH: usize = 72;
/// A name with any of these is shortened even if it fits.
const CLUTTER: [&str; 4] = ["<", "[abi:", " [clone ", "(anonymous namespace)"];

/// What a function is called in a picture.
pub struct Caption {
    pub name: String,
    /// The one that the text gives it, if its `Class::method` is also that of another function.
    pub number: Option<usize>,
}

impl Caption {
    pub fn plain(name: String) -> Caption {
        Caption { name, number: None }
    }

    /// What follows the name.
    pub fn tag(&self) -> String {
        self.number.map(tag).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.name, self.tag())
    }
}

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

    /// A name without its return type and template arguments.
    pub fn of(&self, id: FunctionId) -> Caption {
        let name = &self.profile[id].name;
        if self.is_wide {
            return Caption::plain(shorten(name, usize::MAX));
        }
        let has_clutter = CLUTTER.iter().any(|clutter| name.contains(clutter));
        let width = if has_clutter { WIDTH.min(name.len() - 1) } else { WIDTH };
        let label = shorten(name, width).replace(" <…>", "").replace("<…>", "");
        // The suffix of a clone is cut only where it follows parameters.
        let suffix = if name.contains('(') { 0 } else { Signature::of(name).clone.len() };
        Caption { name: label, number: self.names.label("", id).number(least_width(name) + suffix) }
    }
}
