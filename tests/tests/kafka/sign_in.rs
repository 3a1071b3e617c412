//! The sign_in.
