//! PostgreSQL's types as XML Schema's.

/// The XML Schema type of a column. Whatever has no counterpart is a string in its text form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XsType {
    Boolean,
    Short,
    Int,
    Long,
    Decimal,
    Float,
    Double,
    Date,
    Time,
    DateTime,
    /// An `xs:dateTime` in UTC.
    Instant,
    Duration,
    Base64Binary,
    String,
}

impl XsType {
    /// From `pg_type.typname`.
    pub fn of(type_name: &str) -> Self {
        match type_name {
            "bool" => Self::Boolean,
            "int2" => Self::Short,
            "int4" => Self::Int,
            "int8" => Self::Long,
            "numeric" => Self::Decimal,
            "float4" => Self::Float,
            "float8" => Self::Double,
            "date" => Self::Date,
            "time" => Self::Time,
            "timestamp" => Self::DateTime,
            "timestamptz" => Self::Instant,
            "interval" => Self::Duration,
            "bytea" => Self::Base64Binary,
            _ => Self::String,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Boolean => "xs:boolean",
            Self::Short => "xs:short",
            Self::Int => "xs:int",
            Self::Long => "xs:long",
            Self::Decimal => "xs:decimal",
            Self::Float => "xs:float",
            Self::Double => "xs:double",
            Self::Date => "xs:date",
            Self::Time => "xs:time",
            Self::DateTime | Self::Instant => "xs:dateTime",
            Self::Duration => "xs:duration",
            Self::Base64Binary => "xs:base64Binary",
            Self::String => "xs:string",
        }
    }

    /// SQL that gives the lexical form of `value` as text, whatever DateStyle and TimeZone are.
    pub fn lexical(self, value: &str) -> String {
        let iso = |value: &str, zone: &str| {
            let text = format!("pg_catalog.to_json({value}) #>> '{{}}'");
            format!(
                "CASE WHEN {value} >= '0001-01-01' THEN ({text}) || '{zone}' \
                 ELSE '-' || pg_catalog.replace({text}, ' BC', '') || '{zone}' END"
            )
        };
        match self {
            Self::Float | Self::Double => {
                format!("pg_catalog.replace({value}::pg_catalog.text, 'Infinity', 'INF')")
            }
            Self::Date | Self::DateTime => iso(value, ""),
            Self::Instant => iso(&format!("({value} AT TIME ZONE 'UTC')"), "Z"),
            Self::Duration => format!("vdb.xs_duration({value})"),
            Self::Base64Binary => {
                format!("pg_catalog.replace(pg_catalog.encode({value}, 'base64'), E'\\n', '')")
            }
            _ => format!("{value}::pg_catalog.text"),
        }
    }

    /// Whether the type has the value that [`lexical`](Self::lexical) gave. It lacks infinite
    /// dates and decimals, a decimal NaN, and intervals whose months and days differ in sign.
    pub fn holds(self, lexical: &str) -> bool {
        match self {
            Self::Decimal => lexical.ends_with(|c: char| c.is_ascii_digit()),
            Self::Date | Self::DateTime | Self::Instant => !lexical.contains("infinity"),
            Self::Duration => lexical
                .split_once('P')
                .is_some_and(|(_, parts)| !parts.contains('-')),
            _ => true,
        }
    }

    /// Whether SQL's numeric literal is a value of this type.
    pub fn has_number(self, literal: &str) -> bool {
        let finite = literal.parse().is_ok_and(f64::is_finite);
        match self {
            Self::Short => literal.parse::<i16>().is_ok(),
            Self::Int => literal.parse::<i32>().is_ok(),
            Self::Long => literal.parse::<i64>().is_ok(),
            Self::Decimal => finite && !literal.contains(['e', 'E']),
            Self::Float | Self::Double => finite,
            _ => false,
        }
    }

    /// The primitive type. Keys are equal only within one.
    pub fn primitive(self) -> Self {
        match self {
            Self::Short | Self::Int | Self::Long => Self::Decimal,
            other => other,
        }
    }
}
