// Package model holds the types in which all input APIs meet.
//
// Every type is an immutable, comparable value, with [List] in place of slices and maps.
// So == is the only equality there is, and any value can be the key of a memo.
package model
