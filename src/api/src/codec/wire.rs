//! Protobuf's wire format, with no schema.

/// One field's payload.
#[derive(Clone, Copy)]
pub enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Bytes(&'a [u8]),
}

pub type Result<T> = std::result::Result<T, &'static str>;

const TRUNCATED: &str = "the message ends early";
const WRONG_TYPE: &str = "a field has the wrong wire type";

impl<'a> Wire<'a> {
    pub fn varint(self) -> Result<u64> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(WRONG_TYPE) }
    }

    pub fn double(self) -> Result<f64> {
        if let Self::Fixed64(bits) = self { Ok(f64::from_bits(bits)) } else { Err(WRONG_TYPE) }
    }

    pub fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}

pub fn read_varint(input: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.split_off_first().ok_or(TRUNCATED)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err("a number is too long")
}

/// Calls `visit` with the number and payload of each field in `message`.
pub fn read<'a>(mut message: &'a [u8], mut visit: impl FnMut(u64, Wire<'a>) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let tag = read_varint(&mut message)?;
        let payload = match tag & 7 {
            0 => Wire::Varint(read_varint(&mut message)?),
            1 => {
                let (bits, rest) = message.split_first_chunk().ok_or(TRUNCATED)?;
                message = rest;
                Wire::Fixed64(u64::from_le_bytes(*bits))
            }
            2 => {
                let length = usize::try_from(read_varint(&mut message)?).map_err(|_| TRUNCATED)?;
                Wire::Bytes(message.split_off(..length).ok_or(TRUNCATED)?)
            }
            5 => message.split_off(..4).map(|_| Wire::Fixed32).ok_or(TRUNCATED)?,
            _ => return Err(WRONG_TYPE),
        };
        visit(tag >> 3, payload)?;
    }
    Ok(())
}

/// The last payload of each of the fields 1 to `N`.
pub fn read_first<const N: usize>(message: &[u8]) -> Result<[Option<Wire<'_>>; N]> {
    let mut found = [None; N];
    read(message, |number, payload| {
        if (1..=N as u64).contains(&number) {
            found[number as usize - 1] = Some(payload);
        }
        Ok(())
    })?;
    Ok(found)
}

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    fn raw_varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub fn varint(&mut self, field: u32, number: i64) {
        self.raw_varint(u64::from(field) << 3);
        self.raw_varint(number as u64);
    }

    pub fn double(&mut self, field: u32, number: f64) {
        self.raw_varint(u64::from(field) << 3 | 1);
        self.0.extend(number.to_le_bytes());
    }

    pub fn bytes(&mut self, field: u32, bytes: impl AsRef<[u8]>) {
        self.raw_varint(u64::from(field) << 3 | 2);
        self.raw_varint(bytes.as_ref().len() as u64);
        self.0.extend_from_slice(bytes.as_ref());
    }

    pub fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.raw_varint(u64::from(field) << 3 | 2);
        let start = self.0.len();
        fill(self);
        // The length goes before the content, but is known only after it.
        let end = self.0.len();
        self.raw_varint((end - start) as u64);
        let length_size = self.0.len() - end;
        self.0[start..].rotate_right(length_size);
    }
}
