//! `cmsgpack`. Both functions return `true` and their results, or `false` and an error's text.

use mlua::{IntoLuaMulti, Lua, MultiValue, Table, Value, Variadic};

use super::convert::{as_number, truncate};

/// Redis packs a table that is nested deeper as nil.
const MAX_PACKED_DEPTH: usize = 16;
/// Keeps garbage from overflowing the stack.
const MAX_UNPACKED_DEPTH: usize = 200;

pub(super) fn pack(lua: &Lua, values: Variadic<Value>) -> mlua::Result<MultiValue> {
    if values.is_empty() {
        return (false, "bad argument #0 to 'pack' (MessagePack pack needs input.)")
            .into_lua_multi(lua);
    }
    let mut writer = Writer(Vec::with_capacity(256));
    values.iter().try_for_each(|value| writer.value(value, 0))?;
    (true, lua.create_string(writer.0)?).into_lua_multi(lua)
}

pub(super) fn unpack(lua: &Lua, input: Value) -> mlua::Result<MultiValue> {
    let kind = input.type_name();
    let Some(input) = lua.coerce_string(input)? else {
        let message = format!("bad argument #1 to 'unpack' (string expected, got {kind})");
        return (false, message).into_lua_multi(lua);
    };
    let mut reader = Reader { lua, rest: &input.as_bytes() };
    let mut results = vec![Value::Boolean(true)];
    while !reader.rest.is_empty() {
        match reader.value(0) {
            Ok(value) => results.push(value),
            Err(mlua::Error::RuntimeError(message)) => return (false, message).into_lua_multi(lua),
            Err(other) => return Err(other),
        }
    }
    Ok(MultiValue::from_vec(results))
}

struct Writer(Vec<u8>);

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> mlua::Result<()> {
        match (value, as_number(value)) {
            (_, Some(number)) => self.number(number),
            (Value::Boolean(boolean), _) => self.0.push(0xc2 + u8::from(*boolean)),
            (Value::String(string), _) => self.string(&string.as_bytes()),
            (Value::Table(table), _) if depth < MAX_PACKED_DEPTH => self.table(table, depth + 1)?,
            _ => self.0.push(0xc0),
        }
        Ok(())
    }

    fn number(&mut self, number: f64) {
        let (integer, single) = (truncate(number), number as f32);
        if integer as f64 == number {
            self.integer(integer);
        } else if f64::from(single) == number {
            self.marked(0xca, single.to_bits().into(), 4);
        } else {
            self.marked(0xcb, number.to_bits(), 8);
        }
    }

    fn integer(&mut self, integer: i64) {
        let (marker, width) = match integer {
            -0x20..=0x7f => return self.0.push(integer as u8),
            0x80..=0xff => (0xcc, 1),
            0x100..=0xffff => (0xcd, 2),
            0x1_0000..=0xffff_ffff => (0xce, 4),
            0x1_0000_0000.. => (0xcf, 8),
            -0x80..=-0x21 => (0xd0, 1),
            -0x8000..=-0x81 => (0xd1, 2),
            -0x8000_0000..=-0x8001 => (0xd2, 4),
            _ => (0xd3, 8),
        };
        self.marked(marker, integer as u64, width);
    }

    fn string(&mut self, bytes: &[u8]) {
        match bytes.len() as u64 {
            length @ ..=0x1f => self.0.push(0xa0 + length as u8),
            length @ ..=0xff => self.marked(0xd9, length, 1),
            length @ ..=0xffff => self.marked(0xda, length, 2),
            length => self.marked(0xdb, length, 4),
        }
        self.0.extend_from_slice(bytes);
    }

    fn table(&mut self, table: &Table, depth: usize) -> mlua::Result<()> {
        let (mut length, mut highest_index) = (0, 0);
        table.for_each(|key: Value, _: bool| {
            let index = key.as_u64().filter(|index| *index > 0);
            (length, highest_index) = (length + 1, highest_index.max(index.unwrap_or(u64::MAX)));
            Ok(())
        })?;
        let is_array = highest_index == length;
        let (short, long) = if is_array { (0x90, 0xdc) } else { (0x80, 0xde) };
        match length {
            ..=0xf => self.0.push(short + length as u8),
            0x10..=0xffff => self.marked(long, length, 2),
            _ => self.marked(long + 1, length, 4),
        }
        if is_array {
            return table.sequence_values().try_for_each(|item| self.value(&item?, depth));
        }
        table.for_each(|key, value| {
            self.value(&key, depth)?;
            self.value(&value, depth)
        })
    }

    fn marked(&mut self, marker: u8, bits: u64, width: usize) {
        self.0.push(marker);
        self.0.extend_from_slice(&bits.to_be_bytes()[8 - width..]);
    }
}

struct Reader<'a> {
    lua: &'a Lua,
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> mlua::Result<Value> {
        if depth > MAX_UNPACKED_DEPTH {
            return Err(mlua::Error::runtime("stack overflow"));
        }
        let marker = self.take(1)?[0];
        Ok(match marker {
            0x00..=0x7f | 0xe0..=0xff => Value::Number((marker as i8).into()),
            0x80..=0x8f => self.map((marker - 0x80).into(), depth)?,
            0x90..=0x9f => self.array((marker - 0x90).into(), depth)?,
            0xa0..=0xbf => self.string((marker - 0xa0).into())?,
            0xc0 => Value::Nil,
            0xc2 | 0xc3 => Value::Boolean(marker == 0xc3),
            0xca => Value::Number(f32::from_bits(self.bits(4)? as u32).into()),
            0xcb => Value::Number(f64::from_bits(self.bits(8)?)),
            // Redis reads the unsigned integers from 2^63 on as negative.
            0xcc..=0xcf => Value::Number(self.bits(1 << (marker - 0xcc))? as i64 as f64),
            0xd0..=0xd3 => {
                let width = 1 << (marker - 0xd0);
                let unused = 64 - 8 * width;
                Value::Number(((self.bits(width)? as i64) << unused >> unused) as f64)
            }
            0xd9..=0xdb => {
                self.bits(1 << (marker - 0xd9)).and_then(|length| self.string(length))?
            }
            0xdc | 0xdd => {
                self.bits(2 << (marker - 0xdc)).and_then(|length| self.array(length, depth))?
            }
            0xde | 0xdf => {
                self.bits(2 << (marker - 0xde)).and_then(|length| self.map(length, depth))?
            }
            _ => return Err(mlua::Error::runtime("Bad data format in input.")),
        })
    }

    fn string(&mut self, length: u64) -> mlua::Result<Value> {
        self.lua.create_string(self.take(length as usize)?).map(Value::String)
    }

    fn array(&mut self, length: u64, depth: usize) -> mlua::Result<Value> {
        let table = self.lua.create_table_with_capacity(self.rest.len().min(length as usize), 0)?;
        for index in 1..=length as usize {
            table.raw_seti(index, self.value(depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn map(&mut self, length: u64, depth: usize) -> mlua::Result<Value> {
        let table = self.lua.create_table()?;
        for _ in 0..length {
            table.raw_set(self.value(depth + 1)?, self.value(depth + 1)?)?;
        }
        Ok(Value::Table(table))
    }

    fn bits(&mut self, width: usize) -> mlua::Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)))
    }

    fn take(&mut self, length: usize) -> mlua::Result<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(|| mlua::Error::runtime("Missing bytes in input."))
    }
}
