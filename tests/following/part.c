static int calls;
int part(void) { return ++calls; }
