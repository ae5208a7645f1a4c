// Messages are written for the command line. Here they name the controls that do the same, or say that there is none.

const CONTROLS = { cc: "Compiler", target: "Target", block: "Block", "dynamic-shared": "Dynamic shared", baseline: "Oldest CPU", gpu: "GPUs" };
const ELSEWHERE = "line right-line json timeout memory seconds steps top run profile try test out no-trace rate link cold every-kernel page-size";

const option = (names) => `(?<![\\w=-])--(${names.join("|")})(?![\\w=-])`;
const CONTROL = option(Object.keys(CONTROLS));
// A value is told from the next word of the sentence by its digits, or by being the name of a compiler.
const VALUE = "(?: ((?:[\\w+-]|\\.(?=\\w))*\\d(?:[\\w+-]|\\.(?=\\w))*|bundled|gcc|gfortran|clang|nvcc|hipcc|nasm|rustc)(?![\\w+-]))?";

const REWRITES = [
  [/\[[#.]+(?:\|[#.]+)*(?:\|etc)?\](?=\.)/g, "`$&`"], // A picture of sectors needs letters of one width.
  [/; --block sets it/g, ""],
  [/ ?To try remedies: subfloor fix .*/g, ""],
  [/If it never does, fix can be told with --assume ([a-z-]+)/g, "If it never does, Fix can assume $1"],
  [/--assume ([a-z-]+)/g, "the assumption $1"],
  [/(?:pass|give|use) --no-project/g, "untick Project flags in Edit"],
  [new RegExp(`\\b([Ll])eave out ${CONTROL}`, "g"), (_, first, name) => `${first}eave ${CONTROLS[name]} at its default`],
  [new RegExp(`(?:\\b(?:a|an|the) )?${CONTROL}${VALUE}`, "g"), (_, name, value) => `the ${CONTROLS[name]} setting${value ? ` ${value}` : ""}`],
  [/(^|[.?] )the (?=[A-Z][\w ]+ setting)/g, "$1The "],
  [/(setting \S+) (?=the [A-Z][\w ]+ setting)/g, "$1 and "],
  [new RegExp(option(ELSEWHERE.split(" ")), "g"), "--$1 (on the command line)"],
];

/** What is in backticks is a command, and a compiler's quotation of the source is the user's own text. Both stay. */
export const inPageWords = (message) =>
  message
    .replace(/after --, as in `-- ([^`]+)`/g, "in Flags, as in `$1`")
    .replace(/`-- ([^`]+)`/g, "`$1` in Flags")
    .split(/(`[^`\n]*`|^ *\d* \| .*$)/m)
    .map((part, n) => (n % 2 ? part : REWRITES.reduce((text, [old, now]) => text.replace(old, now), part)))
    .join("");
