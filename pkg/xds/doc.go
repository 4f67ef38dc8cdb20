// Package xds serves the Aggregated Discovery Service, state of the world and delta.
//
// A [Provider] hands each [Stream] immutable [Snapshot] values. Resources are encoded once and shared:
// a stream holds only references to what its client has, and sends the difference.
package xds
