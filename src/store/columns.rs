//! How the model's types sit in columns.

use std::time::Duration;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSql, ToSqlOutput, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{
    Agent, Awake, Blueprint, Boot, BootId, Borrower, ChoreKind, ChoreToken, ClaimId, Class, Creator,
    DataStamps, DeviceId, EndReason, EventKind, FileStamp, Form, Job, JobToken, Kept, Label, Os, PidSpace,
    Port, Priority, Process, Recipient, SetAside, StandsFor, State, Timestamp, Trouble, Ttl, UsedBy, Version,
    WaiterId, Workspace, millis,
};

/// Any value, as JSON.
pub struct Json<T>(pub T);

/// A duration, in milliseconds.
pub struct Millis(pub Duration);

/// Names the columns of a query once. It defines `COLUMNS` for the SELECT, and `Column` to read a row by
/// those names at the cost of reading it by number.
macro_rules! select_columns {
    ($($name:ident),+ $(,)?) => {
        pub(super) const COLUMNS: &str = stringify!($($name),+);

        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        enum Column { $($name),+ }

        impl Column {
            fn of<T: rusqlite::types::FromSql>(self, row: &rusqlite::Row) -> rusqlite::Result<T> {
                row.get(self as usize)
            }
        }
    };
}
pub(super) use select_columns;

macro_rules! column {
    ($($type:ty),+ => |$own:ident| $write:expr, |$value:ident| $read:expr) => {$(
        impl ToSql for $type {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                let $own = self;
                Ok($write.into())
            }
        }

        impl FromSql for $type {
            fn column_result($value: ValueRef<'_>) -> FromSqlResult<Self> {
                $read
            }
        }
    )+};
}

column!(ClaimId, WaiterId, ChoreToken, DeviceId, Class, BootId, Label, Workspace, FileStamp =>
    |text| text.as_str(), |value| value.as_str().map(Self::trusted));
column!(EndReason, Form, UsedBy, Os, Priority, State, ChoreKind, Trouble, Version =>
    |word| word.to_string(), |value| value.as_str()?.parse().map_err(|_| FromSqlError::InvalidType));
column!(Process, PidSpace, Kept, JobToken, StandsFor, Boot, Agent, Borrower, Job, SetAside, Blueprint, Creator, Recipient, DataStamps =>
    |record| to_json(record)?, |value| Ok(Json::column_result(value)?.0));
column!(Timestamp, Awake, Port => |number| number.0, |value| FromSql::column_result(value).map(Self));
column!(Millis =>
    |span| millis(span.0), |value| Ok(Self(Duration::from_millis(value.as_i64()?.try_into().unwrap_or(0)))));
column!(Ttl =>
    |ttl| millis(ttl.duration()),
    |value| Millis::column_result(value)?.0.try_into().map_err(|_| FromSqlError::InvalidType));

impl ToSql for EventKind {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.to_string().into())
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(to_json(&self.0)?.into())
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|cause| rusqlite::Error::ToSqlConversionFailure(cause.into()))
}
