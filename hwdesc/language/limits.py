"""How much input the readers accept. The specification states each limit, and none is near real use."""

FILE_BYTES = 1 << 20
C_FILE_BYTES = 16 << 20
FILES = 256  # that one description uses
USE_DEPTH = 32

LINE_CHARACTERS = 10_000  # of one statement, over all the lines that it spans
NESTING = 32  # of brackets, of indented blocks, and of YAML's collections
EXPRESSION_DEPTH = 100  # every later stage recurses over expressions
MAGNITUDE = 1 << 63  # of a whole number

FAMILY = 256  # instructions from one `instr`
SIZES = 8  # that `any` gives one instruction
STATEMENTS = 16  # in one `does`
TURNS = 4096  # of all the `for` loops in one `emit`
EXPANSION = 300_000  # characters that `each` and `for`, or YAML's aliases, repeat

AXES = 16
OPERAND_ELEMENTS = 1 << 20
ALIGNMENT = 4096  # bytes
ENCODED_BYTES = 1 << 20
LANES = 1 << 14  # TVM counts lanes in 16 signed bits
TENSOR_ELEMENTS = (1 << 31) - 1  # kernels index with 32 signed bits
THREADS = 1024

MISTAKES = 100
