// What a person did in this tab, as opposed to what came with a link. It survives a reload, and a link cannot write it.

import { LANGUAGES } from "./examples.js";

const KEPT = { clicked: 20, typed: 5000 };

const recall = (key) => JSON.parse(sessionStorage.getItem(`subfloor.${key}`) ?? "[]");
const remember = (key, ...values) =>
  sessionStorage.setItem(`subfloor.${key}`, JSON.stringify([...new Set([...values, ...recall(key)])].slice(0, KEPT[key])));

// Flags count word by word, since Compare makes one side's from the other's.
const wordsOf = (flags) => flags.split(/\s+/).filter(Boolean);
const OFFERED = ["-O2", "-O3", "-Copt-level=1", "-gcflags=-B", ...Object.values(LANGUAGES).flatMap(({ flags }) => wordsOf(flags))];

export const isTyped = (flags) => wordsOf(flags).every((word) => OFFERED.includes(word) || recall("typed").includes(word));
export const noteTyped = (flags) => remember("typed", ...wordsOf(flags));

/** `identity` is a string that holds all that is agreed to. */
export const isAgreed = (identity) => recall("clicked").includes(identity);
export const agree = (identity) => remember("clicked", identity);
