//! Messages between processes: two lengths, JSON, then raw bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A longer length means that a candidate has scribbled on the channel.
const MAX_BYTES: usize = 1 << 30;

pub fn send(mut stream: impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let lengths = [json.len(), bytes.len()].map(|len| (len as u32).to_le_bytes());
    stream.write_all(&[lengths.as_flattened(), &json, bytes].concat())
}

pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut lengths = [[0; 4]; 2];
    stream.read_exact(lengths.as_flattened_mut())?;
    let [json_len, bytes_len] = lengths.map(|len| u32::from_le_bytes(len) as usize);
    if json_len + bytes_len > MAX_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut json = vec![0; json_len + bytes_len];
    stream.read_exact(&mut json)?;
    let bytes = json.split_off(json_len);
    Ok((serde_json::from_slice(&json)?, bytes))
}
