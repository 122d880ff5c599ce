/* The part of MIGraphX's C library that runs one saved GPU program: it doubles a 2x3 input into a transposed
   output, which is a parameter, and is written only when the context is finished. FIRST is the code of bool. */
#include <stddef.h>
#include <string.h>

void *behind(const void *device);
typedef struct { int type; size_t bytes, lengths[2], strides[2]; } Shape;
typedef struct { Shape *shape; char *buffer; } Argument;
static const char *NAMES[] = {"main:#output_0", "x"};
static Shape shapes[] = {{FIRST + 2, 24, {3, 2}, {1, 3}}, {FIRST + 2, 24, {2, 3}, {3, 1}}}, probe;
static Argument made, given[2];
int values_written = 6;

#define NOTHING(name) int migraphx_##name() { return 0; }
NOTHING(file_options_create) NOTHING(file_options_destroy) NOTHING(load) NOTHING(program_destroy)
NOTHING(program_get_parameter_shapes) NOTHING(program_parameter_shapes_destroy) NOTHING(shape_destroy)
NOTHING(program_parameters_create) NOTHING(program_parameters_destroy) NOTHING(argument_destroy)
NOTHING(arguments_destroy) NOTHING(program_experimental_get_context)
#define GIVES(name, type, value, ...) int migraphx_##name(type *out, __VA_ARGS__) { *out = value; return 0; }
GIVES(program_parameter_shapes_size, size_t, 2, void *all)
GIVES(program_parameter_shapes_get, Shape *, &shapes[!strcmp(name, "x")], void *all, const char *name)
GIVES(shape_create, Shape *, (probe.bytes = type == FIRST + 1 ? 2 : 1, &probe), int type, size_t *lengths, size_t rank)
GIVES(shape_type, int, shape->type, Shape *shape)
GIVES(shape_bytes, size_t, shape->bytes, Shape *shape)
GIVES(shape_lengths, size_t *, (*rank = 2, shape->lengths), size_t *rank, Shape *shape)
GIVES(shape_strides, size_t *, (*rank = 2, shape->strides), size_t *rank, Shape *shape)
GIVES(argument_create, Argument *, (made = (Argument){shape, buffer}, &made), Shape *shape, char *buffer)
GIVES(argument_shape, Shape *, argument->shape, Argument *argument)
GIVES(argument_buffer, char *, argument->buffer, Argument *argument)
GIVES(arguments_size, size_t, 1, void *all)
GIVES(arguments_get, Argument *, &given[index], void *all, size_t index)

int migraphx_program_parameter_shapes_names(const char **out, void *all) { return !memcpy(out, NAMES, sizeof NAMES); }

int migraphx_program_parameters_add(void *all, const char *name, Argument *argument) {
    given[!strcmp(name, "x")] = *argument;
    return 0;
}

int migraphx_program_run() { return !(behind(given[0].buffer) && behind(given[1].buffer)); }

int migraphx_context_finish() {
    float *out = behind(given[0].buffer), *x = behind(given[1].buffer);
    for (int at = 0; at < values_written; at++) out[at] = 2 * x[at];
    return 0;
}
