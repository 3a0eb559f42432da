//! Carries Salt jobs down from upper masters, and whole returns and events up.
