package dir

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"fairlead/pkg/model"
	"fairlead/pkg/object"
)

// The layout of the state file, which docs/sources.md describes.
const (
	stateFileName = "state.db"
	stateFormat   = 1

	metaBucket    = "meta"
	formatKey     = "format"
	versionKey    = "resourceVersion"
	recordsBucket = "records"
)

// lockPatience lets a process that is just ending release the file.
const lockPatience = 500 * time.Millisecond

// stateFile holds the records on disk.
type stateFile struct {
	db *bolt.DB
}

// openState returns the state file, its records and the last resource version given out.
func openState(folder string) (*stateFile, map[model.Ref]*record, int64, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, nil, 0, fmt.Errorf("state folder: %w", err)
	}
	path := filepath.Join(folder, stateFileName)
	state := new(stateFile)
	var contents stateContents
	err := inspect(path)
	if err == nil {
		state.db, err = bolt.Open(path, 0o600, &bolt.Options{Timeout: lockPatience})
	}
	if err == nil {
		// Read again: another process may have had the file between the two locks.
		if err = state.db.View(contents.read); err != nil {
			err = errors.Join(err, state.db.Close())
		}
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, nil, 0, fmt.Errorf("state folder %s is in use by another process", folder)
	} else if err != nil {
		return nil, nil, 0, fmt.Errorf("state file %s cannot be used, and was left as it is: %w", path, err)
	}
	return state, contents.records, contents.version, nil
}

// inspect reads all of an existing file without the right to write it, so that a refusal cannot harm it.
func inspect(path string) (err error) {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && info.Size() == 0 {
		// A first start that was killed leaves an empty file, but nothing beside it.
		if files, _ := os.ReadDir(filepath.Dir(path)); len(files) > 1 {
			return errors.New("it is corrupt: it is empty, in a folder that has been used")
		}
		return nil
	}
	// bbolt trusts the pages that it maps: a damaged one makes it panic or fault.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is corrupt: %v", cause)
		}
	}()
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: lockPatience})
	if errors.Is(err, bolterrors.ErrTimeout) || errors.Is(err, fs.ErrPermission) {
		return err
	} else if err != nil {
		return fmt.Errorf("it is corrupt: %w", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return db.View(new(stateContents).read)
}

type stateContents struct {
	records map[model.Ref]*record
	version int64
}

func (c *stateContents) read(tx *bolt.Tx) error {
	if first, _ := tx.Cursor().First(); first == nil {
		return nil
	}
	meta, records := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(recordsBucket))
	var format int
	if meta != nil {
		format, _ = strconv.Atoi(string(meta.Get([]byte(formatKey))))
	}
	if format > stateFormat {
		return fmt.Errorf("it has format %d, from a newer release; this one reads format %d", format, stateFormat)
	}
	if format != stateFormat || records == nil {
		return errors.New("it is corrupt, or belongs to another program")
	}
	var err error
	if c.version, err = strconv.ParseInt(string(meta.Get([]byte(versionKey))), 10, 64); err != nil {
		return fmt.Errorf("it is corrupt: %w", err)
	}
	c.records = make(map[model.Ref]*record)
	return records.ForEach(func(key, value []byte) error {
		r, ref, err := decodeRecord(value)
		if err == nil && ref.String() != string(key) {
			err = errors.New("it is under the wrong key")
		}
		if err != nil {
			return fmt.Errorf("it is corrupt: record %.100q: %w", key, err)
		}
		c.records[ref] = r
		return nil
	})
}

// save stores encoded records, or deletes nil ones, and returns once they are on disk.
func (s *stateFile) save(encoded map[model.Ref][]byte, version int64) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		meta, errMeta := tx.CreateBucketIfNotExists([]byte(metaBucket))
		records, errRecords := tx.CreateBucketIfNotExists([]byte(recordsBucket))
		if err := errors.Join(errMeta, errRecords); err != nil {
			return err
		}
		errs := []error{
			meta.Put([]byte(formatKey), []byte(strconv.Itoa(stateFormat))),
			meta.Put([]byte(versionKey), strconv.AppendInt(nil, version, 10)),
		}
		for ref, value := range encoded {
			if value == nil {
				errs = append(errs, records.Delete([]byte(ref.String())))
			} else {
				errs = append(errs, records.Put([]byte(ref.String()), value))
			}
		}
		return errors.Join(errs...)
	})
}

type recordJSON[Object any] struct {
	Object    Object `json:"object"`
	Overlay   bool   `json:"overlay,omitempty"`
	HasStatus bool   `json:"hasStatus,omitempty"`
}

// encode gives the record's JSON after a checksum, since bbolt has none for its data pages.
func (r *record) encode() ([]byte, error) {
	o := deepCopy(r.object)
	o.GetObjectKind().SetGroupVersionKind(
		schema.GroupVersionKind{Group: r.kind.Group, Version: r.kind.Versions[0], Kind: string(r.kind.Name)})
	data, err := json.Marshal(recordJSON[object.Object]{o, r.overlay, r.hasStatus})
	if err != nil {
		return nil, err
	}
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data)), data...), nil
}

func (r *record) equal(other *record) bool {
	first, errFirst := r.encode()
	second, errSecond := other.encode()
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second)
}

func decodeRecord(value []byte) (*record, model.Ref, error) {
	if len(value) < crc32.Size || binary.BigEndian.Uint32(value) != crc32.ChecksumIEEE(value[crc32.Size:]) {
		return nil, model.Ref{}, errors.New("wrong checksum")
	}
	var stored recordJSON[json.RawMessage]
	if err := json.Unmarshal(value[crc32.Size:], &stored); err != nil {
		return nil, model.Ref{}, err
	}
	doc := object.Decode(stored.Object)
	if doc.Kind == nil {
		return nil, model.Ref{}, fmt.Errorf("unknown kind %q", doc.Ref.Kind)
	}
	return &record{
		kind: doc.Kind, object: doc.Object, overlay: stored.Overlay, hasStatus: stored.HasStatus, problems: doc.Problems,
	}, doc.Ref, nil
}
