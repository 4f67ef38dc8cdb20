// Package proto holds the messages that Fairlead declares itself, a folder for each.
// After changing a .proto file, run "go generate ./proto".
package proto

//go:generate go run ./generate
