//! Parses libpq's two forms of connection string into named parameters.
//!
//! A malformed string can put a piece of its password anywhere, so errors here quote no value.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::other_tools;
use crate::error::{Error, Result};

pub(super) type Parameters = BTreeMap<&'static str, String>;

/// Every parameter of libpq, with the variable that gives its default.
pub(super) const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

const ENCODING_HINT: &str =
    "in a URL, write / ? & % and @ inside a name or a password as %2F %3F %26 %25 and %40";

pub(super) fn keyword(name: &str) -> Option<&'static str> {
    KEYWORDS
        .iter()
        .map(|(keyword, _)| *keyword)
        .find(|keyword| *keyword == name)
}

fn is_parameter(name: &str) -> bool {
    keyword(name).is_some() || other_tools::is_known(name)
}

pub(super) fn parse(text: &str) -> Result<Parameters> {
    let text = text.trim_start();
    let is_scheme = |scheme: &str| {
        scheme
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-_:".contains(c))
    };
    let pairs = match text
        .split_once("://")
        .filter(|(scheme, _)| is_scheme(scheme))
    {
        // SQLAlchemy's URLs name a driver after a plus sign.
        Some((scheme, rest)) => match scheme.split('+').next() {
            Some("postgres" | "postgresql") => parse_url(rest.trim_end())?,
            _ => {
                return Err(malformed(
                    "a URL must begin with postgres:// or postgresql://",
                ));
            }
        },
        None => parse_pairs(text)?,
    };
    let mut parameters = Parameters::new();
    let mut previous = "";
    for (name, value) in pairs {
        let Some((name, value)) = other_tools::translate(&name, &value) else {
            continue;
        };
        previous = keyword(name).ok_or_else(|| match previous {
            "password" => malformed("what follows the password is not a known parameter"),
            _ if name == "sslaccept" => malformed("Prisma's sslaccept is not supported")
                .with_hint("write sslmode=verify-full, with the authority's file in sslrootcert"),
            _ => malformed(&format!("{name:?} is not a known parameter")),
        })?;
        if value.contains('\0') {
            return Err(malformed(&format!("{name} contains a zero byte")));
        }
        parameters.insert(previous, value.to_owned());
    }
    Ok(parameters)
}

/// A URL with the settings of a connection string, but for another server.
pub(crate) fn url_at(text: &str, host: &str, port: i32) -> Result<String> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    let encode = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let mut given = parse(text)?;
    given.retain(|name, _| !matches!(*name, "host" | "hostaddr" | "port"));
    let mut take = |name| encode(&given.remove(name).unwrap_or_default());
    let login = match (take("user"), take("password")) {
        (user, password) if !password.is_empty() => format!("{user}:{password}@"),
        (user, _) if !user.is_empty() => format!("{user}@"),
        _ => String::new(),
    };
    let host = match host.parse::<std::net::Ipv6Addr>() {
        Ok(_) => format!("[{host}]"),
        Err(_) => encode(host),
    };
    let mut url = format!("postgres://{login}{host}:{port}/{}", take("dbname"));
    for (nth, (name, value)) in given.iter().enumerate() {
        url.extend([if nth == 0 { "?" } else { "&" }, name, "=", &encode(value)]);
    }
    Ok(url)
}

fn malformed(fault: &str) -> Error {
    Error::invalid(format!("the connection string is not valid: {fault}"))
}

/// `[user[:password]@][host[:port],...][/dbname][?name=value&...]`
fn parse_url(url: &str) -> Result<Vec<(String, String)>> {
    let (login, rest) = split_login(url);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (addresses, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    if dbname.contains('@') {
        // Most likely a password with a slash, whose halves would pass for a port and a database.
        return Err(malformed("there is an @ after the first /").with_hint(ENCODING_HINT));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses
        .split(',')
        .map(split_address)
        .collect::<Result<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs = Vec::new();
    for (name, value) in [
        ("password", password),
        ("user", user),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            pairs.push((name.to_owned(), decode(value)?));
        }
    }
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let no_value = || malformed("a parameter after the ? has no =").with_hint(ENCODING_HINT);
        let (name, value) = pair.split_once('=').ok_or_else(no_value)?;
        if query.contains('@') && !is_parameter(name) {
            // This "name" may be the end of a password that has a slash and a question mark.
            return Err(malformed("a parameter after the ? is not known").with_hint(ENCODING_HINT));
        }
        pairs.push((decode(name)?, decode(value)?));
    }
    Ok(pairs)
}

/// Splits at the last `@` before the path or the query, so a password may hold a bare `@` or `?`.
fn split_login(url: &str) -> (&str, &str) {
    let starts_query = |(at, _): &(usize, &str)| {
        url[at + 1..]
            .split_once('=')
            .is_some_and(|(name, _)| is_parameter(name))
    };
    let query = url
        .match_indices('?')
        .find(starts_query)
        .map_or(url.len(), |(at, _)| at);
    let end = url[..query].find('/').unwrap_or(query);
    url[..end]
        .rfind('@')
        .map_or(("", url), |at| (&url[..at], &url[at + 1..]))
}

fn split_address(address: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = address.strip_prefix('[') else {
        return Ok(address.split_once(':').unwrap_or((address, "")));
    };
    bracketed
        .split_once("]:")
        .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
        .ok_or_else(|| malformed("an IPv6 address is written as [::1] or [::1]:5432"))
}

fn decode(text: &str) -> Result<String> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(
            malformed("a % is not followed by two hexadecimal digits").with_hint(ENCODING_HINT)
        );
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(malformed("its % escapes do not spell UTF-8").with_hint(ENCODING_HINT)),
    }
}

/// `name=value name = 'a \'quoted\' value'`
fn parse_pairs(text: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    let mut rest = text;
    while !rest.is_empty() {
        let end = rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(rest.len());
        let (name, after) = rest.split_at(end);
        let Some(after) = after.trim_ascii_start().strip_prefix('=') else {
            return Err(
                malformed("it is neither a URL nor a list of name=value").with_hint(
                    "write postgres://user:password@host:5432/database, or host=... dbname=..., \
                 with single quotes around a value that has spaces",
                ),
            );
        };
        let (value, after) = take_value(after.trim_ascii_start())?;
        pairs.push((name.to_owned(), value));
        rest = after.trim_ascii_start();
    }
    Ok(pairs)
}

fn take_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut chars = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted.is_some() => break,
            Some(c) if quoted.is_none() && c.is_ascii_whitespace() => break,
            Some(c) => value.push(c),
            None if quoted.is_some() => return Err(malformed("a quote is not closed")),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}

/// A parameter that takes one of a few words.
pub(super) fn choice<T: Copy>(
    given: &Parameters,
    name: &str,
    choices: &[(&str, T)],
) -> Result<Option<T>> {
    let Some(value) = given.get(name) else {
        return Ok(None);
    };
    if let Some((_, meaning)) = choices.iter().find(|(word, _)| word == value) {
        return Ok(Some(*meaning));
    }
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    Err(Error::invalid(format!(
        "{name} must be one of: {}",
        words.join(", ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_server_is_reached_with_the_same_settings() {
        for text in [
            "postgres://u:p%40%2Fs%3F@a:1,b:2/d%20b?sslmode=verify-full&options=-c%20x%3D1",
            "hostaddr=10.0.0.1 password='@ &?=/%' sslrootcert=/a/b",
            "",
        ] {
            for host in ["node-1.internal", "::1", "/run/a b"] {
                let mut expected = parse(text).unwrap();
                expected.remove("hostaddr");
                expected.extend([("host", host.to_owned()), ("port", "7".to_owned())]);
                assert_eq!(parse(&url_at(text, host, 7).unwrap()).unwrap(), expected);
            }
        }
    }
}
