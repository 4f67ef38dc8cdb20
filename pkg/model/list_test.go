package model

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestListsAreEqualExactlyWhenTheirItemsAre(t *testing.T) {
	items := rapid.SliceOfN(rapid.IntRange(0, 2), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		a, b := items.Draw(t, "a"), items.Draw(t, "b")
		equal := slices.Equal(a, b)
		if (ListOf(a...) == ListOf(b...)) != equal || (ListOf(ListOf(a...)) == ListOf(ListOf(b...))) != equal {
			t.Fatalf("the lists of %v and %v compare wrongly", a, b)
		}
		odd := ListOf(a...).Where(func(i int) bool { return i == 1 })
		if odd != ListOf(slices.DeleteFunc(a, func(i int) bool { return i != 1 })...) || odd.Empty() != (odd == List[int]{}) {
			t.Fatalf("filtering gave %v", odd)
		}
	})
}

func TestAListSharesNoMemoryWithItsUsers(t *testing.T) {
	items := append(make([]string, 0, 8), "a", "b", "c")
	list := ListOf(items...)
	items[0] = "changed"
	first, second := append(list.Items(), "d"), append(list.Items(), "e")
	if list.String() != "[a b c]" || first[3] == second[3] {
		t.Errorf("the list is %v, and its extensions %v and %v", list, first, second)
	}
}

func TestListsStayInternedWhileOthersAreCollected(t *testing.T) {
	held := ListOf(-1, -2)
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for i := range 2000 {
				if i%500 == 0 {
					runtime.GC()
				}
				if first, again := ListOf(i%7, 1), ListOf(i%7, 1); first != again || first.Items()[0] != i%7 || ListOf(-1, -2) != held {
					t.Errorf("equal lists differ: %v and %v", first, again)
					return
				}
			}
		})
	}
	workers.Wait()
}

func TestUnusedListsAreForgotten(t *testing.T) {
	count := func() int {
		lists.Lock()
		defer lists.Unlock()
		return len(lists.byHash)
	}
	before := count()
	for i := range 1000 {
		ListOf(ListOf(i, i))
	}
	for deadline := time.Now().Add(time.Minute); count() > before; time.Sleep(time.Millisecond) {
		if runtime.GC(); time.Now().After(deadline) {
			t.Fatalf("%d lists are known, and %d were before", count(), before)
		}
	}
}
