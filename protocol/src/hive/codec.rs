//! Reads and writes Rust structs as Thrift structs.
//!
//! Unlike generated code, it checks the wire type of each field, reserves no memory on a peer's word,
//! and treats a union as a struct of optional fields, so no input can make it panic.

use std::collections::BTreeMap;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMapIdentifier, TMessageIdentifier, TMessageType, TOutputProtocol, TType,
};
use thrift::{ProtocolErrorKind, Result, TConfiguration};

pub type Input<'a> = TBinaryInputProtocol<&'a [u8]>;
pub type Output<'a> = TBinaryOutputProtocol<&'a mut Vec<u8>>;

/// Bytes left before each message for the transport to put a frame length in.
pub const HEADROOM: usize = 4;

pub trait Encode {
    const TYPE: TType;
    fn encode(&self, output: &mut Output) -> Result<()>;

    fn encode_field(&self, id: i16, output: &mut Output) -> Result<()> {
        begin_field(id, Self::TYPE, output)?;
        self.encode(output)
    }
}

pub trait Decode: Encode + Sized {
    fn decode(input: &mut Input) -> Result<Self>;
}

pub fn begin_field(id: i16, field_type: TType, output: &mut Output) -> Result<()> {
    output.write_field_begin(&TFieldIdentifier { name: None, field_type, id: Some(id) })
}

pub fn malformed(cause: impl Into<String>) -> thrift::Error {
    thrift::new_protocol_error(ProtocolErrorKind::InvalidData, cause)
}

pub fn decode_as<T: Decode>(found: TType, what: &str, input: &mut Input) -> Result<T> {
    if found != T::TYPE {
        return Err(malformed(format!("{what} should be a {} but is a {found}", T::TYPE)));
    }
    T::decode(input)
}

/// Decodes one whole message. No string or list can be longer than the message itself.
pub fn input(message: &[u8]) -> Result<Input<'_>> {
    let limit = Some(message.len());
    let limits = TConfiguration::builder().max_message_size(None).max_frame_size(None);
    let limits = limits.max_string_size(limit).max_container_size(limit).build()?;
    Ok(TBinaryInputProtocol::with_config(message, true, limits))
}

/// Encodes a message, after [`HEADROOM`].
pub fn message(
    name: &str,
    kind: TMessageType,
    sequence: i32,
    body: impl FnOnce(&mut Output) -> Result<()>,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(256);
    bytes.resize(HEADROOM, 0);
    let mut output = TBinaryOutputProtocol::with_config(&mut bytes, true, TConfiguration::no_limits());
    output.write_message_begin(&TMessageIdentifier::new(name, kind, sequence))?;
    body(&mut output)?;
    Ok(bytes)
}

macro_rules! scalars {
    ($($type:ty: $wire:ident, $read:ident, $write:ident;)+) => {$(
        impl Encode for $type {
            const TYPE: TType = TType::$wire;
            fn encode(&self, output: &mut Output) -> Result<()> {
                output.$write(*self)
            }
        }
        impl Decode for $type {
            fn decode(input: &mut Input) -> Result<Self> {
                input.$read()
            }
        }
    )+};
}

scalars! {
    bool: Bool, read_bool, write_bool;
    i8: I08, read_i8, write_i8;
    i16: I16, read_i16, write_i16;
    i32: I32, read_i32, write_i32;
    i64: I64, read_i64, write_i64;
    f64: Double, read_double, write_double;
}

impl Encode for String {
    const TYPE: TType = TType::String;
    fn encode(&self, output: &mut Output) -> Result<()> {
        output.write_string(self)
    }
}

impl Decode for String {
    fn decode(input: &mut Input) -> Result<Self> {
        String::from_utf8(input.read_bytes()?).map_err(|_| malformed("a string is not UTF-8"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Binary(pub Vec<u8>);

impl Encode for Binary {
    const TYPE: TType = TType::String;
    fn encode(&self, output: &mut Output) -> Result<()> {
        output.write_bytes(&self.0)
    }
}

impl Decode for Binary {
    fn decode(input: &mut Input) -> Result<Self> {
        input.read_bytes().map(Self)
    }
}

/// An absent field is not written.
impl<T: Encode> Encode for Option<T> {
    const TYPE: TType = T::TYPE;
    fn encode(&self, output: &mut Output) -> Result<()> {
        self.as_ref().map_or(Ok(()), |value| value.encode(output))
    }

    fn encode_field(&self, id: i16, output: &mut Output) -> Result<()> {
        self.as_ref().map_or(Ok(()), |value| value.encode_field(id, output))
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(input: &mut Input) -> Result<Self> {
        T::decode(input).map(Some)
    }
}

fn size(length: usize) -> Result<i32> {
    i32::try_from(length).map_err(|_| malformed("a list is too long for Thrift"))
}

pub fn begin_list(item_type: TType, length: usize, output: &mut Output) -> Result<()> {
    output.write_list_begin(&TListIdentifier::new(item_type, size(length)?))
}

impl<T: Encode> Encode for Vec<T> {
    const TYPE: TType = TType::List;
    fn encode(&self, output: &mut Output) -> Result<()> {
        begin_list(T::TYPE, self.len(), output)?;
        self.iter().try_for_each(|item| item.encode(output))
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(input: &mut Input) -> Result<Self> {
        let list = input.read_list_begin()?;
        (0..list.size).map(|_| decode_as(list.element_type, "a list item", input)).collect()
    }
}

impl<T: Encode> Encode for BTreeMap<String, T> {
    const TYPE: TType = TType::Map;
    fn encode(&self, output: &mut Output) -> Result<()> {
        output.write_map_begin(&TMapIdentifier::new(TType::String, T::TYPE, size(self.len())?))?;
        self.iter().try_for_each(|(key, value)| key.encode(output).and_then(|()| value.encode(output)))
    }
}

impl<T: Decode> Decode for BTreeMap<String, T> {
    fn decode(input: &mut Input) -> Result<Self> {
        let map = input.read_map_begin()?;
        let (key_type, value_type) =
            (map.key_type.unwrap_or(TType::Void), map.value_type.unwrap_or(TType::Void));
        (0..map.size)
            .map(|_| {
                Ok((decode_as(key_type, "a map key", input)?, decode_as(value_type, "a map value", input)?))
            })
            .collect()
    }
}

/// Declares structs as `id => field: type`. Missing fields decode as defaults; unknown ones are skipped.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident $(<$generic:ident>)? { $($(#[$note:meta])* $id:literal => $field:ident: $type:ty),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        pub struct $name $(<$generic>)? { $($(#[$note])* pub $field: $type),+ }

        impl $(<$generic: Encode>)? Encode for $name $(<$generic>)? {
            const TYPE: TType = TType::Struct;
            fn encode(&self, output: &mut Output) -> thrift::Result<()> {
                $(self.$field.encode_field($id, output)?;)+
                output.write_field_stop()
            }
        }

        impl $(<$generic: Decode + Default>)? Decode for $name $(<$generic>)? {
            fn decode(input: &mut Input) -> thrift::Result<Self> {
                let mut value = Self::default();
                loop {
                    let field = input.read_field_begin()?;
                    match (field.field_type, field.id) {
                        (TType::Stop, _) => return Ok(value),
                        $((found, Some($id)) => value.$field = decode_as(found, stringify!($field), input)?,)+
                        (found, _) => input.skip(found)?,
                    }
                }
            }
        }
    )+};
}
pub(super) use structs;
