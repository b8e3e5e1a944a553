// Answers each line "NAME COUNT" once it has done that.
#include <eelrs.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
static volatile int sink;
__attribute__((noipa)) void leaf(int n) { if (n & 1) sink++; }
__attribute__((noipa)) void early(int n) { leaf(n); sink++; }
__attribute__((noipa)) void late(int n) { leaf(n); sink--; }
int main(void) {
    char name[16];
    for (int count; scanf("%15s %d", name, &count) == 2; puts("done"), fflush(stdout)) {
        int is_child = *name == 'f' && !fork();
        if (*name == 'd') eelrs_dump();
        if (*name == 'f' && !is_child) wait(0);
        else for (int i = 0; i < count; i++) (*name == 'e' ? early : late)(i);
        if (is_child) _exit(0);
    }
}
