//! Gives an ORC file the tail that orc-rust expects. Hive 0.11 left out the metadata's length, and decimals' precision.

use std::error::Error;
use std::io::{self, Cursor, Read};

use bytes::Bytes;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CompressionKind, Footer, PostScript};
use orc_rust::reader::ChunkReader;
use prost::Message;

use crate::files::FileVersion;

/// The precision and scale that later versions of Hive give a decimal that has none.
const PRECISION_AND_SCALE: (Option<u32>, Option<u32>) = (Some(38), Some(18));
const CHUNK_BYTES: usize = 1 << 10;

#[derive(Clone)]
pub struct OrcFile {
    file: FileVersion,
    /// The length of all that is before the footer.
    body: u64,
    postscript: PostScript,
    /// The footer, the postscript, and its length.
    tail: Bytes,
}

impl OrcFile {
    pub fn open(file: &FileVersion) -> Result<Self, Box<dyn Error>> {
        let before = |end: u64, length: u64| {
            let start = end.checked_sub(length).ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut bytes = vec![0; length as usize];
            file.open_at(start)?.read_exact(&mut bytes).map(|()| (start, bytes))
        };
        let (end, length) = before(file.size, 1)?;
        let (end, postscript) = before(end, length[0].into())?;
        let postscript = PostScript::decode(&postscript[..])?;
        let (body, footer) = before(end, postscript.footer_length.ok_or("it has no footer")?)?;
        Ok(Self { file: file.clone(), body, postscript, tail: Bytes::new() }.with_footer(footer))
    }

    /// Builds the tail from a footer. The stripes' statistics are left out, since nothing reads them.
    fn with_footer(mut self, mut tail: Vec<u8>) -> Self {
        (self.postscript.footer_length, self.postscript.metadata_length) = (Some(tail.len() as u64), Some(0));
        tail.extend(self.postscript.encode_to_vec());
        tail.push(self.postscript.encoded_len() as u8);
        Self { tail: tail.into(), ..self }
    }

    pub fn packed_footer(&self) -> Bytes {
        self.tail.slice(..self.postscript.footer_length() as usize)
    }

    /// Returns the file with a precision for each decimal, or `None` if all have one already.
    pub fn with_precisions(&self, footer: &Footer) -> Option<Self> {
        let mut corrected = footer.clone();
        for it in corrected.types.iter_mut().filter(|it| it.kind() == Kind::Decimal && it.precision() == 0) {
            (it.precision, it.scale) = PRECISION_AND_SCALE;
        }
        let plain = (corrected.types != footer.types).then(|| corrected.encode_to_vec())?;
        // The lowest bit of a chunk's header says that it is stored as it is.
        let stored = |chunk: &[u8]| [&(chunk.len() << 1 | 1).to_le_bytes()[..3], chunk].concat();
        Some(self.clone().with_footer(match self.postscript.compression() {
            CompressionKind::None => plain,
            _ => plain.chunks(CHUNK_BYTES).flat_map(stored).collect(),
        }))
    }
}

impl ChunkReader for OrcFile {
    type T = Box<dyn Read + Send>;

    fn len(&self) -> u64 {
        self.body + self.tail.len() as u64
    }

    fn get_read(&self, offset: u64) -> io::Result<Self::T> {
        let mut tail = Cursor::new(self.tail.clone());
        tail.set_position(offset.saturating_sub(self.body));
        match self.body.saturating_sub(offset) {
            0 => Ok(Box::new(tail)),
            rest => Ok(Box::new(self.file.open_at(offset)?.take(rest).chain(tail))),
        }
    }

    /// Checks the range before it allocates, since a damaged file can claim any length.
    fn get_bytes(&self, offset: u64, length: u64) -> io::Result<Bytes> {
        if offset.saturating_add(length) > self.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; length as usize];
        self.get_read(offset)?.read_exact(&mut bytes).map(|()| bytes.into())
    }
}
