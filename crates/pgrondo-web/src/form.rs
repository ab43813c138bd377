//! A form that was refused, and its fields as they are drawn again.

use std::fmt::Display;

use super::params::Params;
use super::problem::Problem;
use super::show::{Markup, Text};
use super::visit::Visit;

/// Marks the message in a page.
pub const FAULT: &str = r#"id="fault""#;

pub struct Refusal {
    form: String,
    /// None if the message is about no one field.
    field: Option<String>,
    pub message: String,
    entered: Params,
}

impl Refusal {
    /// The database's messages name a setting, or quote its value, and that finds the field.
    pub fn new(form: &str, entered: Params, problem: &Problem) -> Self {
        let said = &problem.message;
        let first_word = said.split(' ').next().unwrap_or_default();
        let named = entered.pairs().find(|(name, _)| *name == first_word);
        let quoted = (entered.pairs())
            .find(|(_, value)| said.contains(&serde_json::Value::from(*value).to_string()));
        let field = named.or(quoted).map(|(name, _)| name.to_owned());
        let hint = problem
            .hint
            .iter()
            .map(|hint| format!(" {}", hint.sentence()));
        Self {
            form: form.to_owned(),
            field: problem.field.clone().or(field),
            message: said.sentence() + &hint.collect::<String>(),
            entered,
        }
    }
}

impl Visit {
    /// A field with its stored value, or else with what was entered and what is wrong with that.
    /// `attributes` are markup.
    pub fn input(
        &self,
        form: impl Display,
        name: &'static str,
        stored: impl Display,
        attributes: &'static str,
    ) -> Markup {
        let refusal = self.refusal_of(form);
        let value = refusal.map_or(stored.to_string(), |it| it.entered.text(name).to_owned());
        let input = format!(
            r#"<input name="{name}" value="{}" {attributes}"#,
            value.exact()
        );
        Markup(
            match refusal.filter(|it| it.field.as_deref() == Some(name)) {
                None => input + ">",
                Some(refusal) => format!(
                    r#"{input} aria-invalid="true" aria-describedby="fault" autofocus><small {FAULT} role="alert"><bdi>{}</bdi></small>"#,
                    refusal.message.exact()
                ),
            },
        )
    }

    /// Whether a box among those of this name is ticked.
    pub fn is_ticked(&self, form: &str, name: &str, value: &str, stored: &bool) -> bool {
        self.refusal_of(form).map_or(*stored, |refusal| {
            refusal.entered.pairs().any(|pair| pair == (name, value))
        })
    }

    fn refusal_of(&self, form: impl Display) -> Option<&Refusal> {
        (self.refusal.as_ref()).filter(|refusal| refusal.form == form.to_string())
    }
}
