//! Cuts a file that is one JSON array into its items, without holding all of it.

use std::io::BufRead;

use cubegate_base::error::{Result, on_file};

use super::lines::{LONGEST_LINE, Lines, fault};

#[derive(Default)]
pub struct JsonArray {
    line_breaks: u64,
    has_begun: bool,
    has_ended: bool,
}

impl JsonArray {
    /// Returns `None` unless the text starts with an array.
    pub fn of(lines: &mut Lines) -> Result<Option<Self>> {
        let start = lines.text.fill_buf().map_err(on_file("read", &lines.file.path))?;
        Ok(start.trim_ascii_start().starts_with(b"[").then(Self::default))
    }

    /// Makes the next item the current line, with spaces for its line breaks. Its number is that of its first line.
    pub fn advance(&mut self, lines: &mut Lines) -> Result<bool> {
        let mut item = Vec::new();
        let mut depth = 0_usize;
        let mut is_in_string = false;
        let mut is_escaped = false;
        loop {
            let refuse = |line: u64, problem| Err(fault(&lines.file, line + 1, problem));
            let buffer = lines.text.fill_buf().map_err(on_file("read", &lines.file.path))?;
            if buffer.is_empty() {
                return if self.has_ended {
                    Ok(false)
                } else {
                    refuse(self.line_breaks, "the array is not closed")
                };
            } else if item.len() > LONGEST_LINE {
                return refuse(self.line_breaks, "an item is longer than 64 MB");
            }
            let mut taken = 0;
            let mut is_whole = false;
            while let Some(&byte) = buffer.get(taken).filter(|_| !is_whole) {
                taken += 1;
                self.line_breaks += u64::from(byte == b'\n');
                match byte {
                    _ if is_in_string => {
                        is_in_string = is_escaped || byte != b'"';
                        is_escaped = !is_escaped && byte == b'\\';
                        item.push(byte);
                    }
                    _ if byte.is_ascii_whitespace() => item.extend((!item.is_empty()).then_some(b' ')),
                    _ if self.has_ended => return refuse(self.line_breaks, "text follows the array"),
                    _ if !self.has_begun => self.has_begun = true,
                    b',' | b']' if depth == 0 => {
                        (is_whole, self.has_ended) = (!item.is_empty(), byte == b']')
                    }
                    _ => {
                        if item.is_empty() {
                            lines.number = self.line_breaks + 1;
                        }
                        match byte {
                            b'[' | b'{' => depth += 1,
                            b']' | b'}' => depth = depth.saturating_sub(1),
                            other => is_in_string = other == b'"',
                        }
                        item.push(byte);
                    }
                }
            }
            lines.text.consume(taken);
            if is_whole {
                return lines.decode(item).map(|()| true);
            }
        }
    }
}
