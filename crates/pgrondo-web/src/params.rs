//! The named values in a query string or a form.

use std::str::FromStr;

use super::problem::Problem;

#[derive(Clone, Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    /// A field that was left empty counts as not given.
    pub fn parse(text: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(text).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs()
            .find(|(found, _)| *found == name)
            .map(|(_, value)| value)
    }

    /// Empty if it is not given.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn required(&self, name: &str) -> Result<&str, Problem> {
        self.get(name)
            .ok_or_else(|| Problem::invalid(format!("\"{name}\" is missing")).at(name))
    }

    pub fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, Problem> {
        self.get(name)
            .map(|text| whole_number(name, text))
            .transpose()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of `names` that are given, in that order.
    pub fn only(&self, names: &[&str]) -> Self {
        names.iter().fold(Self::default(), |kept, name| {
            kept.with(name, self.text(name))
        })
    }

    /// With one value replaced, or removed if the new one is empty.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut pairs = self.0.clone();
        pairs.retain(|(found, _)| found != name);
        pairs.push((name.to_owned(), value.to_string()));
        pairs.retain(|(_, value)| !value.is_empty());
        Self(pairs)
    }

    /// `?name=value&…`, or nothing.
    pub fn query(&self) -> String {
        let mut query = form_urlencoded::Serializer::for_suffix("?".to_owned(), 1);
        if self.is_empty() {
            String::new()
        } else {
            query.extend_pairs(&self.0).finish()
        }
    }
}

pub fn whole_number<N: FromStr>(name: &str, text: &str) -> Result<N, Problem> {
    let refuse = |_| Problem::invalid(format!("the {name} must be a whole number, not {text:?}"));
    (text.trim().parse().map_err(refuse)).map_err(|problem| problem.at(name))
}
