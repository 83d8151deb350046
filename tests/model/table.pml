/* The protocol of log/ and index/: appending, folding, trimming, and reading pages while gc collects them.
 *
 * One process, the subject, rebuilds a table request by request, and then reads, appends or folds. Between any
 * two of its requests the world may take any number of steps: other processes commit and fold, gc raises the
 * floor and deletes, Redis forgets, and a writer that slept creates a trimmed entry again. Before the subject
 * starts, one entry may be lost, or lost and filled in from another history.
 *
 * A table's rows are a set of commit ids, one bit each, and its tree is one page. Defining WITHOUT_... takes one
 * rule away, and must make an assertion fail.
 */

#define ENTRIES 3
#define ROOTS 2
#define OURS 16     /* The subject's commit id. The world's are 1, 2, 4. */
#define FOREIGN 32  /* An entry of another history. */
#define OUR_PAGE (ROOTS + 1)

/* The store. A commit or a page number of 0 means that the key is absent. */
byte commit[ENTRIES + 4], previous[ENTRIES + 4];
bool has_root[ROOTS + 2];
byte root_position[ROOTS + 1], root_commit[ROOTS + 1], root_rows[ROOTS + 1], root_page[ROOTS + 1];
byte page_number[OUR_PAGE + 1];
byte floor_root;

byte redis_position;
byte deletable_root;  /* The floor that gc has waited a whole period for. */
bool is_fresh;        /* The subject's last read of the floor is under half a period old. */

/* What really happened, for the assertions and for the world's own writers. */
byte true_end, true_commit, true_rows, newest_root, acknowledged, lost;
bool has_started;

inline append(position, id, after) {
    commit[position] = id; previous[position] = after;
    if
    :: position == true_end + 1 -> true_end = position; true_commit = id; true_rows = true_rows | id
    :: else
    fi
}

inline create_root(n, position, id, all_rows, its_page) {
    has_root[n] = true;
    if
    :: n > newest_root ->
        root_position[n] = position; root_commit[n] = id; root_rows[n] = all_rows; root_page[n] = its_page;
        newest_root = n
    :: else
    fi
}

active proctype world() {
    byte k;
end:
    do
    :: d_step { true_end < ENTRIES && !lost ->
        k = true_end + 1; append(k, 1 << (k - 1), true_commit); acknowledged = true_rows; k = 0 }
    :: d_step { redis_position < true_end && !lost -> redis_position = true_end }
    :: d_step { redis_position > 0 && !lost -> redis_position = 0 }
    :: atomic { newest_root < ROOTS && root_position[newest_root] < true_end && !lost ->
        if
        :: k = root_page[newest_root]
        :: k = newest_root + 1; page_number[k] = k
        fi;
        create_root(newest_root + 1, true_end, true_commit, true_rows, k); k = 0 }

    /* gc */
    :: atomic { floor_root < newest_root -> floor_root++ }
    :: d_step { deletable_root < floor_root -> deletable_root = floor_root;
#ifndef WITHOUT_WAIT_BEFORE_DELETING
        is_fresh = false
#endif
        }
    :: atomic { select(k : 1 .. ENTRIES);
        if :: k < root_position[deletable_root] -> commit[k] = 0; previous[k] = 0 :: else fi; k = 0 }
    :: d_step { deletable_root > 1 -> has_root[1] = false }
    :: atomic { select(k : 1 .. OUR_PAGE);
        if
#ifdef WITHOUT_SPARING_NEW_PAGES
        :: k != root_page[deletable_root] && k != root_page[floor_root] && k != root_page[newest_root] ->
#else
        :: page_number[k] <= deletable_root && k != root_page[deletable_root] ->
#endif
            page_number[k] = 0
        :: else
        fi; k = 0 }
    :: d_step { 1 < root_position[deletable_root] && !commit[1] -> commit[1] = FOREIGN }

    /* The loss of an entry that no root holds, while something is left to witness it. */
    :: atomic { !has_started && !lost && true_end > root_position[newest_root] ->
        select(k : 1 .. ENTRIES);
        if
        :: k > root_position[newest_root] && (k < true_end || k == redis_position) ->
            lost = k;
            if :: commit[k] = 0 :: commit[k] = FOREIGN fi
        :: else
        fi; k = 0 }
#ifdef WITHOUT_FOLD_BEFORE_EXPIRY
    :: d_step { redis_position > 0 -> redis_position = 0 }
#else
    :: d_step { redis_position > 0 && redis_position == root_position[newest_root] -> redis_position = 0 }
#endif
    od
}

inline current_floor() {
    if :: !is_fresh -> known_floor = floor_root; is_fresh = true :: else fi
}

active proctype subject() {
    byte wanted, known_floor, floor_before, witness, witness_commit, number, position, tip, rows, page;
    bool is_absent;

    d_step { has_started = true; wanted = acknowledged }
again:
    atomic {
        number = 0; position = 0; tip = 0; rows = 0; page = 0; floor_before = known_floor;
        witness = redis_position; witness_commit = (witness -> 1 << (witness - 1) : 0)
    }
    /* The hint may name any root that there has been. */
    atomic { select(number : 0 .. newest_root); current_floor(); number = (number > known_floor -> number : known_floor) }
    do
    :: d_step { has_root[number + 1] -> number++ }
    :: else -> break
    od;
    atomic {
        if
        :: number && !has_root[number] -> goto suspect
        :: else -> position = root_position[number]; tip = root_commit[number];
            rows = root_rows[number]; page = root_page[number]
        fi
    }

replay:
    atomic {
        is_absent = !commit[position + 1];
        if
#ifndef WITHOUT_CHAIN
        :: !is_absent && previous[position + 1] != tip -> goto suspect
#endif
        :: else
        fi;
        if :: !is_absent -> tip = commit[position + 1]; rows = rows | tip :: else fi
    }
    atomic {
        current_floor();
        if
#ifndef WITHOUT_FLOOR_AFTER_READ
        :: root_position[known_floor] > position -> goto again
#endif
        :: else
        fi;
        if
        :: !is_absent -> position++;
            if
            :: position == witness && tip != witness_commit -> goto suspect
            :: else -> goto replay
            fi
        :: else
        fi
    }
#ifndef WITHOUT_LOOK_PAST_END
    if
    :: commit[position + 2] ->
#ifdef WITHOUT_WITNESS_FIRST
        goto suspect
#else
        if :: !commit[position + 1] -> goto suspect :: else -> goto replay fi
#endif
    :: else
    fi;
#endif
    if :: position < witness -> goto suspect :: else fi;

    if
    :: /* Read. */
        if
        :: page && !page_number[page] ->
#ifndef WITHOUT_READING_AGAIN
            atomic { known_floor = floor_root; is_fresh = true; if :: known_floor > number -> goto again :: else fi }
#endif
            goto damaged
        :: else -> assert((wanted & ~rows) == 0 && (rows & FOREIGN) == 0)
        fi

    :: position < ENTRIES -> /* Append. */
        atomic { current_floor(); if :: root_position[known_floor] > position -> goto again :: else fi }
        atomic {
            if
            :: commit[position + 1] -> goto again
            :: else -> append(position + 1, OURS, tip)
            fi
        }
        atomic {
            current_floor();
            if
#ifndef WITHOUT_FLOOR_AFTER_PUT
            :: root_position[known_floor] > position /* 503 */
#endif
            :: else -> assert(true_rows & OURS)
            fi
        }

    :: number < ROOTS && position > root_position[number] -> /* Fold. */
        atomic { current_floor(); if :: known_floor > number -> goto again :: else fi }
        if
        :: d_step { page = OUR_PAGE; page_number[page] = number + 1 }
        :: skip
        fi;
        d_step { if :: !has_root[number + 1] -> create_root(number + 1, position, tip, rows, page) :: else fi }
        assert(!root_page[newest_root] || page_number[root_page[newest_root]])
    fi;
    goto done;

suspect:
    atomic { known_floor = floor_root; is_fresh = true; if :: known_floor > floor_before -> goto again :: else fi }
damaged:
    assert(lost);
done:
    skip
}
