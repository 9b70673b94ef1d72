//! The server's column types, and PostgreSQL's for them.

use vdb_model::{Column, Type};

/// A declared type such as `decimal(10,2) unsigned`.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub name: &'a str,
    /// What stands in the parentheses.
    pub arguments: &'a str,
    pub unsigned: bool,
}

impl<'a> Declared<'a> {
    pub fn parse(text: &'a str) -> Self {
        let name = text.split(['(', ' ']).next().unwrap_or_default();
        let rest = &text[name.len()..];
        let (arguments, flags) = rest
            .strip_prefix('(')
            .and_then(|rest| rest.rsplit_once(')'))
            .unwrap_or(("", rest));
        Self {
            name,
            arguments,
            unsigned: flags.contains("unsigned"),
        }
    }

    pub fn of(column: &'a Column) -> Self {
        Self::parse(
            column
                .native
                .as_ref()
                .map_or("", |native| &native.type_name),
        )
    }

    /// A numeric argument, or 0.
    pub fn argument(self, position: usize) -> u32 {
        self.arguments
            .split(',')
            .nth(position)
            .and_then(|number| number.parse().ok())
            .unwrap_or(0)
    }

    /// The smallest step between two of its times, in microseconds.
    pub fn tick(self) -> i64 {
        10i64.pow(6 - self.argument(0).min(6))
    }

    /// Whether it is a character string, and nothing more.
    pub fn is_string(self) -> bool {
        matches!(self.name, "char" | "varchar") || self.name.ends_with("text")
    }

    pub fn is_byte_string(self) -> bool {
        self.name.ends_with("binary") || self.name.ends_with("blob")
    }

    /// Whether the server rounds it to a fixed scale, and compares it only that far.
    pub fn is_fixed_float(self) -> bool {
        matches!(self.name, "float" | "double") && self.arguments.contains(',')
    }

    /// The type that holds all of its values. Spatial and unknown types without a character set
    /// are their bytes.
    pub fn local_type(self, has_charset: bool) -> Type {
        let size = self.argument(0);
        match (self.name, self.unsigned) {
            ("tinyint" | "year", _) | ("smallint", false) => Type::Int2,
            ("smallint" | "mediumint", _) | ("int", false) => Type::Int4,
            ("int", true) | ("bigint", false) => Type::Int8,
            ("bigint", true) => Type::Numeric(Some((20, 0))),
            ("decimal", _) => Type::Numeric(Some((size as u16, self.argument(1) as i16))),
            ("float", _) => Type::Float4,
            ("double", _) => Type::Float8,
            ("bit", _) => Type::Bit(size),
            ("date", _) => Type::Date,
            ("datetime", _) => Type::Timestamp,
            ("timestamp", _) => Type::TimestampTz,
            ("time", _) => Type::Interval,
            ("json", _) => Type::Jsonb,
            ("uuid", _) => Type::Uuid,
            ("inet4" | "inet6", _) => Type::Builtin("inet".into()),
            ("char", _) if size > 0 => Type::Char(size),
            ("varchar", _) if size > 0 => Type::Varchar(size),
            _ if has_charset => Type::Text,
            _ => Type::Bytes,
        }
    }
}
