//! Enums whose variants are words in SQL.

use serde::de::{Deserialize, DeserializeOwned, Deserializer};

pub(crate) trait Word: DeserializeOwned {
    const UNKNOWN: Self;
}

impl<W: Word> Word for Option<W> {
    const UNKNOWN: Self = Some(W::UNKNOWN);
}

/// Reads a record's field, where a newer schema may have put a new word. Elsewhere an unknown word
/// is a user's mistake, and is refused.
pub(crate) fn or_unknown<'de, D: Deserializer<'de>, W: Word>(source: D) -> Result<W, D::Error> {
    let word = serde_json::Value::deserialize(source)?;
    Ok(W::deserialize(word).unwrap_or(W::UNKNOWN))
}

/// Defines an enum whose variants are words in SQL.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$vdoc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$vdoc])* #[serde(rename = $word)] $variant,)+
            /// A word of a newer schema, which this library does not know. It is only ever read.
            #[serde(rename = "unknown", skip_deserializing)]
            Unknown,
        }

        impl $crate::words::Word for $name {
            const UNKNOWN: Self = Self::Unknown;
        }

        impl $name {
            /// Every variant but `Unknown`.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The word for it in SQL.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Unknown => "unknown",
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Error::invalid(format!(
                        "{word:?} is not {}: choose one of {}",
                        $what,
                        [$($word),+].join(", ")
                    ))),
                }
            }
        }
    };
}
pub(crate) use words;
