//! SeaORM.
//!
//! Calls go through `ConnectionTrait`. The sqlx pool underneath would escape the transaction.

use sea_orm::sea_query::ArrayType;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, DbErr, RuntimeErr,
    Statement, Value,
};

use crate::error::{Error, ErrorKind, Result};
use crate::target::{Answer, Driver, Param, Target};

async fn fetch(db: &impl ConnectionTrait, sql: &str, params: &[Param<'_>]) -> Result<Vec<i64>> {
    if db.get_database_backend() != DbBackend::Postgres {
        return Err(Error::invalid("this connection is not to PostgreSQL"));
    }
    let values = params.iter().map(|param| match *param {
        Param::Int(number) => number.into(),
        Param::Text(text) => text.into(),
        Param::Jsons(array) => {
            let texts = array.iter().map(Value::from).collect();
            Value::Array(ArrayType::String, Some(Box::new(texts)))
        }
    });
    let statement = Statement::from_sql_and_values(DbBackend::Postgres, sql, values);
    let mut numbers = Vec::new();
    for row in db.query_all_raw(statement).await.map_err(convert)? {
        numbers.append(&mut row.try_get_by_index(0).map_err(convert)?);
    }
    Ok(numbers)
}

fn convert(error: DbErr) -> Error {
    match &error {
        DbErr::Conn(RuntimeErr::SqlxError(cause))
        | DbErr::Exec(RuntimeErr::SqlxError(cause))
        | DbErr::Query(RuntimeErr::SqlxError(cause)) => super::sqlx::convert(cause),
        DbErr::Conn(_) | DbErr::ConnectionAcquire(_) => Error::unavailable(error.to_string()),
        _ => Error::new(ErrorKind::Conversion, error.to_string()),
    }
}

impl Target for &DatabaseConnection {}

impl Driver for &DatabaseConnection {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(fetch(*self, sql, params))
    }

    fn is_pool(&self) -> bool {
        true
    }
}

impl Target for &DatabaseTransaction {}

impl Driver for &DatabaseTransaction {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(fetch(*self, sql, params))
    }
}
