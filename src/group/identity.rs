//! The id of a member, which stands for its data folder.
//!
//! The record vouches for the data of an id. So a folder that was emptied, copied, repaired, given
//! another snapshot, or written to outside the group must not keep its id.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::position::random_number;
use super::protocol::MemberId;

const FILE_NAME: &str = "tidelock.member";
const DRAFT_NAME: &str = "tidelock.member.tmp";

/// Reads the id, or stores a new one. `is_data_intact` says that the log ends at a member's position.
pub fn member_id(folder: &Path, is_data_intact: bool) -> io::Result<MemberId> {
    let path = folder.join(FILE_NAME);
    match fs::read(&path) {
        Ok(text) => {
            let text = String::from_utf8_lossy(&text);
            let (id, stamp) = text.trim().split_once(' ').unwrap_or_default();
            let is_original = stamp == file_stamp(&fs::metadata(&path)?);
            match MemberId::from_str_radix(id, 16) {
                Ok(id) if is_original && is_data_intact => return Ok(id),
                _ => tracing::warn!(
                    "The data folder was copied or changed outside its group, so this is a new member"
                ),
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(error),
    }
    let (id, mut draft) = (random_number(), File::create(folder.join(DRAFT_NAME))?);
    writeln!(draft, "{id:012x} {}", file_stamp(&draft.metadata()?))?;
    draft.sync_all()?;
    fs::rename(folder.join(DRAFT_NAME), path)?;
    File::open(folder)?.sync_all()?;
    Ok(id)
}

/// Call it before the folder's data is cut or replaced. True means that it was a member's.
pub fn forget_member(folder: &Path) -> io::Result<bool> {
    let path = folder.join(FILE_NAME);
    if !path.exists() {
        return Ok(false);
    }
    fs::remove_file(path)?;
    File::open(folder)?.sync_all().map(|()| true)
}

/// Stays the same when the file is renamed, and differs in a copy.
fn file_stamp(file: &Metadata) -> String {
    let created = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    format!("{}-{}", file.ino(), created.unwrap_or_default().as_nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_survives_a_restart_but_not_a_copy_or_a_change_of_the_data() {
        let [folder, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let id = member_id(folder.path(), false).unwrap();
        assert_eq!(member_id(folder.path(), true).unwrap(), id);
        fs::copy(folder.path().join(FILE_NAME), copy.path().join(FILE_NAME)).unwrap();
        assert_ne!(member_id(copy.path(), true).unwrap(), id);
        assert_ne!(member_id(folder.path(), false).unwrap(), id);
    }
}
