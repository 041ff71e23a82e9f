//! One key's journal: an append-only file of records, and the history that they give.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, mpsc};

use tuner_core::digest::digest_of;
use tuner_core::headers::HeadersRead;
use tuner_core::history::{History, ShapeHistory};
use tuner_core::plan::Plan;
use tuner_core::record::{Header, NamedShape, Record, encode};
use tuner_sys::fs;
use tuner_sys::sync::lock;

use super::Store;

/// A journal. Whoever appends holds its key's lock; anyone may read.
pub struct Journal {
    store: Arc<Store>,
    path: PathBuf,
    header: Header,
    /// What the compiles behind its new records have read.
    headers: Arc<Mutex<Vec<HeadersRead>>>,
    history: History,
    /// The bytes that `history` accounts for.
    read_len: u64,
    file: Option<File>,
    tap: Option<mpsc::Sender<Record>>,
    relatives: OnceLock<Vec<History>>,
}

impl Journal {
    /// Reads the journal at `path`; a missing one is empty.
    pub fn open(store: Arc<Store>, path: PathBuf, mut header: Header) -> Self {
        let headers = std::mem::take(&mut header.environment.headers);
        let mut journal = Self {
            store,
            path,
            header,
            headers: Arc::new(Mutex::new(headers)),
            history: History::default(),
            read_len: 0,
            file: None,
            tap: None,
            relatives: OnceLock::new(),
        };
        journal.catch_up();
        journal
    }

    /// Reads it again if another process has written to it.
    pub fn catch_up(&mut self) {
        self.file = None;
        // A file that `gc` has removed counts as empty.
        if self.path.metadata().map_or(0, |file| file.len()) != self.read_len {
            let bytes = std::fs::read(&self.path).unwrap_or_default();
            self.history = History::parse(&bytes);
            self.read_len = bytes.len() as u64;
            let listed = self.history.header.as_ref();
            let listed = listed.map(|it| it.environment.headers.clone());
            self.header.environment.headers = listed.unwrap_or_default();
        }
    }

    /// Has it list all that is or will be in `headers`, ahead of the records that follow.
    pub fn list_headers_of(&mut self, headers: Arc<Mutex<Vec<HeadersRead>>>) {
        self.headers = headers;
    }

    /// Writes its key, if it is new or has come to cover more headers.
    pub fn write_header(&mut self) {
        if self.history.header.is_none() {
            self.append(Record::Header(self.header.clone()));
        }
        let listed = &mut self.header.environment.headers;
        let before = listed.len();
        lock(&self.headers).iter().for_each(|it| it.add_to(listed));
        if listed.len() > before {
            self.append(Record::Header(self.header.clone()));
        }
    }

    /// Its file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// How many bytes of its file it accounts for.
    pub fn size(&self) -> u64 {
        self.read_len
    }

    /// Its key.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The history so far. It includes records that could not be written to the file.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// What it holds for one shape.
    pub fn shape(&self, shape: &NamedShape) -> Option<&ShapeHistory> {
        self.history.shapes.get(shape)
    }

    /// What the kernel's newest other journals hold. It may guide a search, and proves nothing.
    pub fn relatives(&self) -> &[History] {
        self.relatives
            .get_or_init(|| super::relatives::read(&self.path))
    }

    /// A copy of every record that is added from now on.
    pub fn tap(&mut self) -> mpsc::Receiver<Record> {
        let (sender, receiver) = mpsc::channel();
        self.tap = Some(sender);
        receiver
    }

    /// Adds a record. Once this returns, the record survives the death of this process.
    pub fn append(&mut self, record: Record) {
        if !matches!(record, Record::Header(_)) {
            self.write_header();
        }
        let written = self.write(&encode(&record));
        if self.store.tolerate(written).is_none() {
            self.file = None;
        }
        self.tap.take_if(|tap| tap.send(record.clone()).is_err());
        self.history.apply(record);
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(open_at_line_start(&self.path)?),
        };
        file.write_all(line)?;
        self.read_len += line.len() as u64;
        Ok(())
    }
}

/// The key under which this cache takes in results from elsewhere: `header`, with a revision by
/// which they do not join results of other headers.
pub fn place(store: &Store, plan: &Plan, mut header: Header) -> Header {
    loop {
        let path = store.journal_path(plan, &header.portable, &header.environment);
        let ours = History::parse(&std::fs::read(path).unwrap_or_default()).header;
        let theirs = &mut header.environment;
        let mut ours = ours.iter().flat_map(|ours| &ours.environment.headers);
        if !ours.any(|ours| theirs.headers.iter().any(|it| it.contradicts(ours))) {
            return header;
        }
        theirs.revision = digest_of(&(&theirs.revision, &theirs.headers));
    }
}

/// Opens a journal for appending, and ends a line that was cut short.
fn open_at_line_start(path: &Path) -> io::Result<File> {
    fs::create_private(path.parent().unwrap_or(path))?;
    let mut file = fs::private_options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    if fs::tail(&file, 1)?.iter().any(|&last| last != b'\n') {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
