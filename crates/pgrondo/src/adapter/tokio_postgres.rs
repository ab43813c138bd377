//! Our own client, tokio-postgres and deadpool-postgres.
//!
//! On a caller's connection, statements are unnamed and typed: one round trip, and safe behind a
//! transaction pooler.

use deadpool_postgres::PoolError;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use crate::client::Client;
use crate::error::{Error, Result};
use crate::schema::Schema;
use crate::target::{Answer, Driver, Param, Target};

fn typed<'a>(params: &'a [Param<'a>]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let one = |param: &'a Param<'a>| -> (&'a (dyn ToSql + Sync), Type) {
        match param {
            Param::Int(number) => (number, Type::INT8),
            Param::Text(text) => (text, Type::TEXT),
            Param::Jsons(array) => (*array, Type::JSONB_ARRAY),
        }
    };
    params.iter().map(one).collect()
}

fn numbers(rows: &[Row]) -> Result<Vec<i64>> {
    let mut numbers = Vec::new();
    for row in rows {
        numbers.append(&mut row.try_get(0)?);
    }
    Ok(numbers)
}

impl Target for &Client {}

impl Driver for &Client {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(async move {
            let connection = self.connection().await?;
            numbers(&connection.query_verbatim(sql, &typed(params)).await?)
        })
    }

    fn schema(&self) -> Result<Schema> {
        Ok(Client::schema(self).clone())
    }

    fn client(&self) -> Option<&Client> {
        Some(self)
    }

    fn is_pool(&self) -> bool {
        true
    }
}

macro_rules! connections {
    ($($connection:ty),+) => {$(
        impl Target for &$connection {}

        impl Driver for &$connection {
            fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
                Box::pin(async move { numbers(&self.query_typed(sql, &typed(params)).await?) })
            }
        }
    )+};
}

connections!(
    tokio_postgres::Client,
    tokio_postgres::Transaction<'_>,
    deadpool_postgres::Object,
    deadpool_postgres::Transaction<'_>
);

impl Target for &deadpool_postgres::Pool {}

impl Driver for &deadpool_postgres::Pool {
    fn query<'a>(&'a mut self, sql: &'a str, params: &'a [Param<'a>]) -> Answer<'a> {
        Box::pin(async move {
            let connection = self.get().await.map_err(|error| match error {
                PoolError::Backend(error) => error.into(),
                other => Error::unavailable(other.to_string()),
            })?;
            numbers(&connection.query_typed(sql, &typed(params)).await?)
        })
    }

    fn is_pool(&self) -> bool {
        true
    }
}
