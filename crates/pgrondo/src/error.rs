//! The library's one error type.

use std::error::Error as _;
use std::fmt;

/// A result whose error is pgrondo's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Something that went wrong. It prints its whole cause, and what to do where that is known.
/// It never holds a password.
#[derive(Clone)]
pub struct Error(Box<Parts>);

#[derive(Clone)]
struct Parts {
    kind: ErrorKind,
    message: String,
    sqlstate: Option<String>,
    detail: Option<String>,
    hint: Option<String>,
}

/// The broad cause of an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument or a setting is not valid. Nothing was sent to the database.
    InvalidInput,
    /// No server could be reached, or the connection broke or timed out. A statement that was
    /// under way may or may not have committed.
    Unavailable,
    /// The server or its certificate did not pass our checks, or we did not pass the server's.
    Authentication,
    /// The server answered with an error. See [`Error::sqlstate`].
    Database,
    /// A value could not be converted to or from the database's form.
    Conversion,
    /// pgrondo is not installed in the schema.
    SchemaMissing,
    /// The schema needs a migration.
    SchemaTooOld,
    /// The schema no longer serves this version of the library.
    SchemaTooNew,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Parts {
            kind,
            message: message.into(),
            sqlstate: None,
            detail: None,
            hint: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An error that the server sent, through whichever driver.
    pub(crate) fn from_server(
        sqlstate: &str,
        message: &str,
        detail: Option<&str>,
        hint: Option<&str>,
    ) -> Self {
        Self(Box::new(Parts {
            kind: if sqlstate.starts_with("28") {
                ErrorKind::Authentication
            } else {
                ErrorKind::Database
            },
            message: message.to_owned(),
            sqlstate: Some(sqlstate.to_owned()),
            detail: detail.map(str::to_owned),
            hint: hint.map(str::to_owned),
        }))
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, doing: impl fmt::Display) -> Self {
        self.with_message(|message| format!("{doing}: {message}"))
    }

    pub(crate) fn with_message(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.0.message = reword(&self.0.message);
        self
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the detail and the hint.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What to do about it, if that is known.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// PostgreSQL's five-character code, if the server sent this error.
    pub fn sqlstate(&self) -> Option<&str> {
        self.0.sqlstate.as_deref()
    }

    /// Whether the same call may succeed later with nothing changed on our side: the server is
    /// away, starting, full or read-only, or the statement lost to a lock, a timeout or a conflict.
    pub fn is_transient(&self) -> bool {
        const CLASSES: &[&str] = &["08", "40", "53", "57", "58"];
        const CODES: &[&str] = &["25006", "25P03", "25P04", "55P03"];
        self.0.kind == ErrorKind::Unavailable
            || self.sqlstate().is_some_and(|code| {
                CODES.contains(&code) || CLASSES.iter().any(|class| code.starts_with(class))
            })
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(sent) = error.as_db_error() {
            return Self::from_server(
                sent.code().code(),
                sent.message(),
                sent.detail(),
                sent.hint(),
            );
        }
        if error.is_closed() {
            return Self::unavailable("the connection to the database was lost");
        }
        let message = match error.source() {
            Some(cause) => format!("{error}: {cause}"),
            None => error.to_string(),
        };
        // The driver keeps its kinds private, so its wording is all there is to go by.
        let begins = |starts: &[&str]| starts.iter().any(|start| message.starts_with(start));
        let kind = if begins(&[
            "error communicating",
            "error connecting",
            "error performing TLS",
            "timeout",
        ]) || begins(&["unexpected message", "error parsing response"])
        {
            ErrorKind::Unavailable
        } else if begins(&["authentication", "invalid configuration"]) {
            ErrorKind::Authentication
        } else {
            ErrorKind::Conversion
        };
        Self::new(kind, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        if let Some(detail) = &self.0.detail {
            write!(f, "\ndetail: {detail}")?;
        }
        if let Some(hint) = &self.0.hint {
            write!(f, "\nhint: {hint}")?;
        }
        Ok(())
    }
}

/// Reads as prose, because this is what `main` prints when it returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sqlstate() {
            Some(code) => write!(f, "{:?} ({code}): {self}", self.0.kind),
            None => write!(f, "{:?}: {self}", self.0.kind),
        }
    }
}

impl std::error::Error for Error {}
