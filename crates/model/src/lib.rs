//! What the parts of vdb share.
