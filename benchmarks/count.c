/* A QEMU plugin that counts the instructions of a single-threaded guest. At its exit it writes two numbers to the file
   that its one argument, out=FILE, names: all instructions, and those in the executable segments of the program.

   Debian ships no header for plugins, so the few calls that are needed are declared here. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct block;
typedef uint64_t plugin_id;
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_atexit_cb(plugin_id, void (*)(plugin_id, void *), void *);
size_t qemu_plugin_tb_n_insns(const struct block *);
uint64_t qemu_plugin_tb_vaddr(const struct block *);
uint64_t qemu_plugin_start_code(void), qemu_plugin_end_code(void);

int qemu_plugin_version = PLUGIN_VERSION;

static uint64_t in_libraries, in_program;
static char path[4096];

static void run_in_library(unsigned processor, void *length) { in_libraries += (size_t)length; }
static void run_in_program(unsigned processor, void *length) { in_program += (size_t)length; }

static void translate(plugin_id id, struct block *block) {
    uint64_t address = qemu_plugin_tb_vaddr(block);
    int is_own = qemu_plugin_start_code() <= address && address < qemu_plugin_end_code();
    void *length = (void *)qemu_plugin_tb_n_insns(block);
    qemu_plugin_register_vcpu_tb_exec_cb(block, is_own ? run_in_program : run_in_library, 0, length);
}

static void finish(plugin_id id, void *unused) {
    FILE *out = fopen(path, "w");
    if (!out) return perror(path);
    fprintf(out, "%" PRIu64 " %" PRIu64 "\n", in_libraries + in_program, in_program);
    fclose(out);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    if (argc != 1 || strncmp(argv[0], "out=", 4)) return -1;
    snprintf(path, sizeof path, "%s", argv[0] + 4);
    qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
    qemu_plugin_register_atexit_cb(id, finish, NULL);
    return 0;
}
