// A library with a function of its own that is called like one of the C library's.
long strtol(const char *text, char **end, int base) { return -1; }
