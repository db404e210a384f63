//! Finding the rule for a request's descriptor.

use ahash::AHashMap;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;

/// A domain, or one of its descriptors.
#[derive(Default)]
pub struct Node {
    /// An index into the configuration's rules.
    pub rule: Option<usize>,
    keys: AHashMap<String, Choices>,
}

/// The descriptors of one level that have the same key.
#[derive(Default)]
struct Choices {
    /// By their value as it is written. The key alone has an empty one.
    nodes: AHashMap<String, Node>,
    /// The values that have a `*`, in the order of the file.
    patterns: Vec<String>,
}

impl Node {
    /// Adds a descriptor below this one. `None` if it is there already.
    pub fn add(&mut self, key: &str, value: &str) -> Option<&mut Self> {
        let choices = self.keys.entry(key.to_owned()).or_default();
        if choices.nodes.contains_key(value) {
            return None;
        }
        if value.contains('*') {
            choices.patterns.push(value.to_owned());
        }
        Some(choices.nodes.entry(value.to_owned()).or_default())
    }

    /// The rule at the end of `entries`. A choice, once made, is not taken back.
    pub fn find(&self, entries: &[Entry]) -> Option<usize> {
        entries
            .iter()
            .try_fold(self, |node, entry| node.keys.get(&entry.key)?.pick(&entry.value))?
            .rule
    }
}

impl Choices {
    /// The exact value, else the first pattern that matches, else the key alone.
    fn pick(&self, value: &str) -> Option<&Node> {
        self.nodes.get(value).filter(|_| !value.is_empty()).or_else(|| {
            let pattern = self.patterns.iter().find(|pattern| matches(pattern, value));
            self.nodes.get(pattern.map_or("", String::as_str))
        })
    }
}

/// Whether `value` fits `pattern`, in which each `*` stands for any text, or none.
fn matches(pattern: &str, value: &str) -> bool {
    let rest = || {
        let mut literals = pattern.split('*');
        let between = value.strip_prefix(literals.next()?)?.strip_suffix(literals.next_back()?)?;
        literals.try_fold(between, |rest, literal| Some(rest.split_once(literal)?.1))
    };
    rest().is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_is_any_text_and_nothing_else_is_special() {
        for (pattern, value) in [
            ("*", ""),
            ("a*", "a"),
            ("a*", "a/b"),
            ("*.pdf", "é.pdf"),
            ("a*b*c", "abc"),
            ("a*b*c", "acbbc"),
            ("a**", "a"),
        ] {
            assert!(matches(pattern, value), "{pattern} {value}");
        }
        for (pattern, value) in
            [("a*", "ba"), ("a*a", "a"), ("a*b*c*d", "acbd"), ("?*", "a"), ("A*", "a")]
        {
            assert!(!matches(pattern, value), "{pattern} {value}");
        }
    }
}
