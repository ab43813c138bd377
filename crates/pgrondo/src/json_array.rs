//! Many JSON values in one buffer, laid out as PostgreSQL receives a `jsonb[]`.

use std::error::Error as StdError;

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::error::Result;

/// Each element is its length in four bytes, this version of the format, and its text.
const JSONB_VERSION: u8 = 1;

#[derive(Debug, Default)]
pub struct JsonArray {
    elements: Vec<u8>,
    len: usize,
}

impl JsonArray {
    /// Adds the JSON text that `write` appends. After an error the array is of no further use.
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.elements.len();
        self.elements.extend([0, 0, 0, 0, JSONB_VERSION]);
        write(&mut self.elements)?;
        let length = (self.elements.len() - start - 4) as u32;
        self.elements[start..start + 4].copy_from_slice(&length.to_be_bytes());
        self.len += 1;
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> usize {
        self.elements.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        let mut rest = self.elements.as_slice();
        std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let (element, after) = after.split_at(u32::from_be_bytes(*length) as usize);
            rest = after;
            Some(str::from_utf8(&element[1..]).expect("JSON text is UTF-8"))
        })
    }
}

impl ToSql for JsonArray {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        let (dimensions, has_nulls, first_index) = (1, 0, 1);
        let len = u32::try_from(self.len)?;
        for word in [dimensions, has_nulls, Type::JSONB.oid(), len, first_index] {
            out.put_u32(word);
        }
        out.extend_from_slice(&self.elements);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB_ARRAY
    }

    to_sql_checked!();
}
