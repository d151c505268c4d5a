/* The part of stub_driver.py that must be C: the one symbol that the CUDA libraries resolve, and coroutines that
   emulate CUDA threads by yielding at barriers. */

/* _FORTIFY_SOURCE forbids a longjmp between stacks. The alternative, swapcontext, makes a system call per switch. */
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

void *(*resolve_symbol)(const char *); /* Set by stub_driver.py. */

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = resolve_symbol(name);
    if (status) *status = 0;
    return 0;
}

enum { MAX_THREADS = 1024, STACK_BYTES = 1 << 19 };
static int thread_index[2], block_index[2], block_dim[2], grid_dim[2];
static int current_thread, is_finished[MAX_THREADS];
static jmp_buf scheduler, resume_points[MAX_THREADS];
static char is_created[MAX_THREADS];
static void (*kernel)(void **);
static void **parameters;

/* Defines the functions that replace a special register of PTX. */
#define REGISTER(name, values, z) \
    int stub_##name##_x(void) { return values[0]; } \
    int stub_##name##_y(void) { return values[1]; } \
    int stub_##name##_z(void) { return z; }
REGISTER(tid, thread_index, 0)
REGISTER(ctaid, block_index, 0)
REGISTER(ntid, block_dim, 1)
REGISTER(nctaid, grid_dim, 1)

void stub_barrier(void) {
    if (!_setjmp(resume_points[current_thread])) _longjmp(scheduler, 1);
}

static void run_thread_loop(void) {
    for (;;) {
        kernel(parameters);
        is_finished[current_thread] = 1;
        stub_barrier();
    }
}

/* Runs the current thread to its next barrier or its end. Its coroutine is created on first use, and then reused. */
static void resume_thread(void) {
    static ucontext_t context;
    if (_setjmp(scheduler)) return;
    if (is_created[current_thread]) _longjmp(resume_points[current_thread], 1);
    is_created[current_thread] = 1;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, run_thread_loop, 0);
    setcontext(&context);
}

/* Returns the number of threads that exited while others of their block waited at a barrier. */
static int run_block(int has_barriers, int is_reversed) {
    int thread_count = block_dim[0] * block_dim[1];
    int running_count = thread_count;
    while (running_count == thread_count) {
        for (int k = 0; k < thread_count; k++) {
            current_thread = is_reversed ? thread_count - 1 - k : k;
            thread_index[0] = current_thread % block_dim[0];
            thread_index[1] = current_thread / block_dim[0];
            is_finished[current_thread] = !has_barriers;
            if (has_barriers) resume_thread();
            else kernel(parameters);
            running_count -= is_finished[current_thread];
        }
    }
    /* Waiting threads must not resume in another kernel. */
    if (running_count) memset(is_created, 0, sizeof is_created);
    return running_count ? thread_count - running_count : 0;
}

/* Runs a launch of `shape` (grid x, grid y, block x, block y), and returns the sum of the results of run_block. */
int run_grid(void (*function)(void **), void **values, const int *shape, int has_barriers, int is_reversed) {
    int block_count = shape[0] * shape[1];
    int early_exit_count = 0;
    kernel = function;
    parameters = values;
    grid_dim[0] = shape[0];
    grid_dim[1] = shape[1];
    block_dim[0] = shape[2];
    block_dim[1] = shape[3];
    for (int k = 0; k < block_count; k++) {
        int flat_index = is_reversed ? block_count - 1 - k : k;
        block_index[0] = flat_index % grid_dim[0];
        block_index[1] = flat_index / grid_dim[0];
        early_exit_count += run_block(has_barriers, is_reversed);
    }
    return early_exit_count;
}
