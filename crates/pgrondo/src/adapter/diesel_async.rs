//! diesel-async, where a transaction is a state of the connection.

use diesel::deserialize::{self, QueryableByName};
use diesel::pg::Pg;
use diesel::result::Error as DieselError;
use diesel::row::NamedRow;
use diesel::sql_types::{Array, BigInt, Text};
use diesel_async::{AsyncPgConnection, RunQueryDsl};

use crate::error::{Error, ErrorKind};
use crate::target::{Answer, Driver, Param, Target};

struct Numbers(Vec<i64>);

impl QueryableByName<Pg> for Numbers {
    fn build<'a>(row: &impl NamedRow<'a, Pg>) -> deserialize::Result<Self> {
        NamedRow::get::<Array<BigInt>, _>(row, "numbers").map(Self)
    }
}

impl Target for &mut AsyncPgConnection {}

impl Driver for &mut AsyncPgConnection {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        // Diesel reads the columns of raw SQL by name only.
        let sql = format!("SELECT numbers FROM ({sql}) AS answer (numbers)");
        let mut query = diesel::sql_query(sql).into_boxed::<Pg>();
        for param in params {
            query = match *param {
                Param::Int(number) => query.bind::<BigInt, _>(number),
                Param::Text(text) => query.bind::<Text, _>(text),
                Param::Jsons(array) => {
                    query.bind::<Array<Text>, _>(array.iter().collect::<Vec<_>>())
                }
            };
        }
        Box::pin(async move {
            let rows = query.load::<Numbers>(&mut **self).await.map_err(convert)?;
            Ok(rows.into_iter().flat_map(|row| row.0).collect())
        })
    }
}

fn convert(error: DieselError) -> Error {
    let DieselError::DatabaseError(_, sent) = &error else {
        return Error::new(ErrorKind::Conversion, error.to_string());
    };
    match sent.sqlstate() {
        Some(code) => Error::from_server(
            &code.to_string(),
            sent.message(),
            sent.details(),
            sent.hint(),
        ),
        None => Error::unavailable(sent.message()),
    }
}
