//! The built-in types of XML Schema 1.1 and their hierarchy.

use std::fmt;

macro_rules! atomic_types {
    ($($variant:ident $name:literal $parent:ident $primitive:ident,)*) => {
        /// A built-in atomic type, or one of the unions `xs:numeric` and `xs:error`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum AtomicType { $($variant,)* }

        impl AtomicType {
            /// Every type, in the order of its discriminant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The local name in the `xs` namespace.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The type that this one restricts; `xs:anyAtomicType` is its own.
            #[inline]
            pub fn parent(self) -> Self {
                match self { $(Self::$variant => Self::$parent,)* }
            }

            /// The primitive type that this one derives from.
            #[inline]
            pub fn primitive(self) -> Self {
                match self { $(Self::$variant => Self::$primitive,)* }
            }
        }
    };
}

atomic_types! {
    AnyAtomic "anyAtomicType" AnyAtomic AnyAtomic,
    Numeric "numeric" AnyAtomic Numeric,
    Error "error" AnyAtomic Error,
    UntypedAtomic "untypedAtomic" AnyAtomic UntypedAtomic,
    String "string" AnyAtomic String,
    NormalizedString "normalizedString" String String,
    Token "token" NormalizedString String,
    Language "language" Token String,
    NmToken "NMTOKEN" Token String,
    Name "Name" Token String,
    NcName "NCName" Name String,
    Id "ID" NcName String,
    IdRef "IDREF" NcName String,
    Entity "ENTITY" NcName String,
    AnyUri "anyURI" AnyAtomic AnyUri,
    Boolean "boolean" AnyAtomic Boolean,
    Double "double" Numeric Double,
    Float "float" Numeric Float,
    Decimal "decimal" Numeric Decimal,
    Integer "integer" Decimal Decimal,
    NonPositiveInteger "nonPositiveInteger" Integer Decimal,
    NegativeInteger "negativeInteger" NonPositiveInteger Decimal,
    Long "long" Integer Decimal,
    Int "int" Long Decimal,
    Short "short" Int Decimal,
    Byte "byte" Short Decimal,
    NonNegativeInteger "nonNegativeInteger" Integer Decimal,
    PositiveInteger "positiveInteger" NonNegativeInteger Decimal,
    UnsignedLong "unsignedLong" NonNegativeInteger Decimal,
    UnsignedInt "unsignedInt" UnsignedLong Decimal,
    UnsignedShort "unsignedShort" UnsignedInt Decimal,
    UnsignedByte "unsignedByte" UnsignedShort Decimal,
    Duration "duration" AnyAtomic Duration,
    YearMonthDuration "yearMonthDuration" Duration Duration,
    DayTimeDuration "dayTimeDuration" Duration Duration,
    DateTime "dateTime" AnyAtomic DateTime,
    DateTimeStamp "dateTimeStamp" DateTime DateTime,
    Date "date" AnyAtomic Date,
    Time "time" AnyAtomic Time,
    GYearMonth "gYearMonth" AnyAtomic GYearMonth,
    GYear "gYear" AnyAtomic GYear,
    GMonthDay "gMonthDay" AnyAtomic GMonthDay,
    GDay "gDay" AnyAtomic GDay,
    GMonth "gMonth" AnyAtomic GMonth,
    HexBinary "hexBinary" AnyAtomic HexBinary,
    Base64Binary "base64Binary" AnyAtomic Base64Binary,
    QName "QName" AnyAtomic QName,
    Notation "NOTATION" AnyAtomic Notation,
}

impl AtomicType {
    /// The type with this local name in the `xs` namespace.
    pub fn from_name(local: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == local)
    }

    #[inline]
    pub fn is_subtype_of(mut self, other: Self) -> bool {
        if self == other || other == Self::AnyAtomic || self == Self::Error {
            return true;
        }
        while self != other && self != Self::AnyAtomic {
            self = self.parent();
        }
        self == other
    }

    /// Whether nothing can be cast to the type (`XPST0080`).
    pub fn is_abstract(self) -> bool {
        matches!(self, Self::AnyAtomic | Self::Notation)
    }
}

impl fmt::Display for AtomicType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "xs:{}", self.name())
    }
}

/// A built-in list type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListType {
    NmTokens,
    IdRefs,
    Entities,
}

impl ListType {
    pub fn member(self) -> AtomicType {
        match self {
            Self::NmTokens => AtomicType::NmToken,
            Self::IdRefs => AtomicType::IdRef,
            Self::Entities => AtomicType::Entity,
        }
    }
}

/// Any built-in type: what annotates a node, or what a name in the `xs` namespace refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaType {
    AnyType,
    Untyped,
    AnySimple,
    List(ListType),
    Atomic(AtomicType),
}

impl SchemaType {
    /// The type with this local name in the `xs` namespace.
    pub fn from_name(local: &str) -> Option<Self> {
        Some(match local {
            "anyType" => Self::AnyType,
            "untyped" => Self::Untyped,
            "anySimpleType" => Self::AnySimple,
            "NMTOKENS" => Self::List(ListType::NmTokens),
            "IDREFS" => Self::List(ListType::IdRefs),
            "ENTITIES" => Self::List(ListType::Entities),
            _ => Self::Atomic(AtomicType::from_name(local)?),
        })
    }

    pub fn is_subtype_of(self, other: Self) -> bool {
        match (self, other) {
            (_, Self::AnyType) | (Self::List(_) | Self::Atomic(_), Self::AnySimple) => true,
            (Self::Atomic(a), Self::Atomic(b)) => a.is_subtype_of(b),
            _ => self == other,
        }
    }
}
