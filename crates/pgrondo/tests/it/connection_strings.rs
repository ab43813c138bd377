use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pgrondo::db::Config;
use pgrondo::{Client, Error, ErrorKind};
use proptest::prelude::*;

use crate::connecting::assert_says;
use crate::seeded::seeded;

fn target(string: &str) -> Result<String, Error> {
    let variables = |name: &str| match name {
        "PGUSER" => Some("env_user".to_owned()),
        "PGHOST" => Some("env_host".to_owned()),
        _ => None,
    };
    Config::parse_with(string, &variables).map(|config| config.to_string())
}

#[test]
fn what_a_string_leaves_out_comes_from_the_variables_and_then_the_defaults() {
    for (string, expected) in [
        ("", "env_user@env_host:5432/env_user"),
        ("postgresql://", "env_user@env_host:5432/env_user"),
        ("postgres://:7/db\n", "env_user@env_host:7/db"),
        ("postgresql+psycopg://u:pw@h/db?ssl=true", "u@h:5432/db"),
        (
            "postgres://u@a:1,[::1]:2,[::2],c/db",
            "u@a:1,[::1]:2,[::2]:5432,c:5432/db",
        ),
        (
            "postgres://h?user=me@corp&dbname=a%20b",
            "me@corp@h:5432/a b",
        ),
        (
            "postgres://u@h/db?host=/run/pg&port=9",
            "u@/run/pg/.s.PGSQL.9/db",
        ),
        (
            "host=a,b port=7 dbname=x dbname='y z'",
            "env_user@a:7,b:7/y z",
        ),
        ("password=http://x user=u", "u@env_host:5432/u"),
    ] {
        assert_eq!(target(string).unwrap(), expected);
    }
}

#[test]
fn a_bad_string_names_its_fault_and_not_its_password() {
    for (string, fault) in [
        ("mysql://u:SECRET@h/db", "must begin with postgres://"),
        ("u:SECRET@h/db", "neither a URL nor"),
        ("postgres://u:SECRET/x@h/db", "%2F"),
        ("postgres://u:SECRET%@h/db", "two hexadecimal digits"),
        ("postgres://u:SECRET%00@h/db", "zero byte"),
        ("postgres://u:SECRET", "port must be a number"),
        ("postgres://u:SECRET@h:70000", "port must be a number"),
        ("postgres://u:SECRET@[::1/db", "IPv6"),
        (
            "postgres://u:SECRET@h/db?sslmod=require",
            "\"sslmod\" is not a known parameter",
        ),
        (
            "postgres://u:SECRET@h/db?sslmode=yes",
            "sslmode must be one of: disable,",
        ),
        (
            "postgres://h/db?password=a&SECRET=b",
            "follows the password",
        ),
        ("password=my SECRET", "single quotes"),
        ("password='SECRET", "not closed"),
        ("host=a,b,c port=1,2", "2 ports for 3 hosts"),
        ("connect_timeout=soon", "whole number"),
        ("requirepeer=postgres", "requirepeer is not supported"),
        ("postgres://h/db?conection_limit=1", "not a known parameter"),
        ("postgres://h/db?sslaccept=strict", "sslmode=verify-full"),
        ("postgres://h/db?ssl-mode=strict", "sslmode must be one of"),
        ("gssencmode=require", "gssencmode"),
        (
            "sslrootcert=system sslmode=require",
            "needs sslmode=verify-full",
        ),
    ] {
        assert!(
            !format!("{:?}", target(string)).contains("SECRET"),
            "{string}"
        );
        assert_says(target(string), ErrorKind::InvalidInput, &[fault]);
    }
}

#[test]
fn the_parameters_of_other_tools_are_passed_over() {
    for query in [
        "schema=public",
        "pgbouncer=true&connection_limit=1&pool_timeout=20",
        "sslmode=require&supa=base-pooler.x",
        "statement-cache-capacity=100&ssl-mode=require",
        "ssl=require&prepared_statement_cache_size=0",
    ] {
        for path in ["/db", ""] {
            let found = target(&format!("postgres://me:p?@h:1{path}?{query}&dbname=db"));
            assert_eq!(found.unwrap(), "me@h:1/db");
        }
    }
}

#[test]
fn debug_output_holds_no_password() {
    let builder = Client::builder().url("postgres://u:SECRET@127.0.0.1/db");
    let client = builder.clone().build().unwrap();
    let shown = format!("{builder:?} {client:?} {:?}", client.pool().connector());
    assert!(
        shown.contains("u@127.0.0.1") && !shown.contains("SECRET"),
        "{shown}"
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_names_survive_both_forms(user in "[^\0]{1,8}|[ -~]{1,8}", password in "[ -~]{0,8}", dbname in "[ -~]{1,8}", port in 1u16..) {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let quote = |text: &str| text.replace('\\', r"\\").replace('\'', r"\'");
        let url = format!("postgres://{}:{}@h:{port}/{}", encode(&user), encode(&password), encode(&dbname));
        let pairs = format!("user='{}' password = '{}' host=h port={port} dbname='{}'", quote(&user), quote(&password), quote(&dbname));
        let expected = format!("{user}@h:{port}/{dbname}");
        prop_assert_eq!(&target(&url).unwrap(), &expected);
        prop_assert_eq!(&target(&pairs).unwrap(), &expected);
    }

    #[test]
    fn a_password_that_was_not_encoded_is_never_shown(before in "[@:/?&=%#,\\[ 1é]{0,4}", after in "[@:/?&=%#,\\] 1é]{0,4}") {
        let shown = format!("{:?}", target(&format!("postgres://u:{before}SECRET{after}@h:5/db")));
        prop_assert!(!shown.contains("SECRET"), "{}", shown);
    }

    #[test]
    fn any_text_is_read_or_refused_as_bad_input(text in "(postgres://)?(host|port|=|[@:/?&%,'\\\\\\[\\] 0-2é]){0,16}") {
        prop_assert!(target(&text).err().is_none_or(|error| error.kind() == ErrorKind::InvalidInput));
    }
}
