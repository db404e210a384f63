//! Settings as people type them.

use crate::Error;

/// Finds `text` among the names of `choices`, whatever its case and word separators.
pub(crate) fn choose<T: Copy + ToString>(
    what: &str,
    text: &str,
    choices: &[T],
) -> Result<T, Error> {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        let is_separator = |c: char| c.is_whitespace() || c == '-' || c == '_';
        text.chars().filter(move |&c| !is_separator(c)).map(|c| c.to_ascii_lowercase())
    }

    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    match names.iter().position(|name| letters(name).eq(letters(text))) {
        Some(index) => Ok(choices[index]),
        None => {
            Err(Error::invalid(format!("{text:?} is not {what}; use one of {}", names.join(", "))))
        }
    }
}

/// Makes serde use a type's `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;
