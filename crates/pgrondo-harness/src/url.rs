/// The pieces of `postgres://user@host:port/database?query`, each with its punctuation.
pub(crate) struct UrlParts<'a> {
    pub(crate) login: &'a str,
    pub(crate) address: &'a str,
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
}

impl<'a> UrlParts<'a> {
    pub(crate) fn of(url: &'a str) -> Self {
        let (rest, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        let after_scheme = rest.find("://").expect("the test server is named by a URL") + 3;
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(after_scheme, |at| at + 1));
        let (address, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Self {
            login,
            address,
            path,
            query,
        }
    }
}
