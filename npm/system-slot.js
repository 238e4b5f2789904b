// cli.js fills this with what system.js has. A program that only gives its rules as YAML needs none of that, and
// a bundler that saw code which opens any file would copy the whole project.

export const system = {};
