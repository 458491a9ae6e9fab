//! Parses the clauses of CREATE TABLE that say how its files are written, Hive's among them.

use cubegate_base::error::{Result, bail};

use super::elements::option;
use crate::command::StorageClauses;
use crate::reader::Reader;

impl StorageClauses {
    /// Takes the next clause, if it is a storage clause that has not come yet. Returns whether it took one.
    pub fn take(&mut self, reader: &mut Reader) -> Result<bool> {
        if self.stored_as.is_none() && reader.takes("STORED AS INPUTFORMAT") {
            self.stored_as = Some(reader.text()?);
            reader.expect("OUTPUTFORMAT").and_then(|()| reader.text())?;
        } else if self.stored_as.is_none() && (reader.takes("STORED AS") || reader.takes("USING")) {
            self.stored_as = Some(reader.identifier()?);
        } else if self.options.is_none() && reader.takes("OPTIONS") {
            self.options = Some(reader.list(option)?);
        } else if !self.has_properties && reader.takes("TBLPROPERTIES") {
            self.has_properties = true;
            self.properties.extend(reader.list(option)?);
        } else if !self.has_buckets && reader.takes("CLUSTERED BY") {
            // Bucketing only says how the files were written. All files are read, whatever it says.
            self.has_buckets = true;
            reader.list(Reader::identifier)?;
            if reader.takes("SORTED BY") {
                reader.list(|reader| {
                    reader.identifier().map(|_| reader.takes("ASC") || reader.takes("DESC"))
                })?;
            }
            reader.expect("INTO").and_then(|()| Ok(reader.parser.parse_literal_uint()?))?;
            reader.expect("BUCKETS")?;
        } else if !self.has_row_format && reader.takes("ROW FORMAT") {
            self.has_row_format = true;
            self.row_format(reader)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn row_format(&mut self, reader: &mut Reader) -> Result<()> {
        if reader.takes("SERDE") {
            self.serde = Some(reader.text()?);
            if reader.takes("WITH SERDEPROPERTIES") {
                self.properties.extend(reader.list(option)?);
            }
            return Ok(());
        }
        reader.expect("DELIMITED")?;
        self.serde = Some("LazySimpleSerDe".to_owned());
        for (words, property) in [
            ("FIELDS TERMINATED BY", "field.delim"),
            ("ESCAPED BY", "escape.delim"),
            ("COLLECTION ITEMS TERMINATED BY", "collection.delim"),
            ("MAP KEYS TERMINATED BY", "mapkey.delim"),
            ("LINES TERMINATED BY", "line.delim"),
            ("NULL DEFINED AS", "serialization.null.format"),
        ] {
            self.properties.extend(reader.text_after(words)?.map(|value| (property.to_owned(), value)));
        }
        Ok(())
    }

    pub fn require_external(&self) -> Result<()> {
        if self.stored_as.is_none() && !self.has_row_format {
            bail!(
                Invalid,
                "a table with a LOCATION needs STORED AS PARQUET, ORC, CSV, JSON, TEXTFILE or DELTA"
            );
        }
        Ok(())
    }

    pub fn require_managed(&self) -> Result<()> {
        if self.has_row_format || self.has_properties || self.has_buckets {
            bail!(
                Invalid,
                "ROW FORMAT, CLUSTERED BY and TBLPROPERTIES need a LOCATION; managed tables are stored as Parquet"
            );
        }
        Ok(())
    }
}
