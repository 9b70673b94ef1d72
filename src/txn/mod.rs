//! Transactions: commit, the log and recovery.

use std::rc::Rc;

use vdb_model::{Branch, Result};

use crate::link::Link;

/// The name of the transaction's part at this link's source.
pub fn branch_name(link: &Link) -> Branch {
    Branch(format!(
        "vdb_{}_{}",
        std::process::id(),
        link.source.user.to_u32()
    ))
}

/// Comes before a transaction's first statement on a link.
pub fn before_use(_link: &Rc<Link>) -> Result<()> {
    Ok(())
}

/// Sends the link's buffered writes, so that a read sees them.
pub fn flush(_link: &Rc<Link>) -> Result<()> {
    Ok(())
}

/// Comes before a scan that locks rows.
pub fn begin_write(_link: &Rc<Link>) -> Result<()> {
    Ok(())
}
