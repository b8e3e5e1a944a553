//! ELF in and out.
