/*
 * Builds the peer table on rank 0 from what each rank reports, and names any rank that is missing,
 * doubled or at odds with the others. It does no I/O.
 */
#pragma once

#include "base/error.h"
#include "boot/peer_table.h"

struct node_identity {
    char key[160]; /* equal for the ranks of one node */
    char name[64];
};

struct rank_report {
    int32_t rank, size, local_id;
    int32_t timeout_ms;    /* the time for which the rank will still wait */
    struct peer_info peer; /* only a leader's is used */
};

void node_identity_codec(struct message *message, struct node_identity *node);
void rank_report_codec(struct message *message, struct rank_report *report);

struct table_builder {
    int size, present;
    struct reported_rank *reported; /* indexed by rank */
    int32_t *ranks;                 /* sorted by node, once the table is made */
};

int table_builder_init(struct table_builder *builder, int size);
void table_builder_clear(struct table_builder *builder);

/* Copies the report. The node must last as long as the builder. */
int table_builder_add(struct table_builder *builder, const struct node_identity *node,
                      const struct rank_report *report);

/* Returns the error that names the ranks which have not been added. */
int table_builder_report_missing(const struct table_builder *builder, double timeout);

/* Once all ranks are present, gives a message with every node's entry. */
int table_builder_finish(struct table_builder *builder, struct buffer *table);

/* After that, the entry of a rank's node. */
const struct peer_info *table_builder_entry(const struct table_builder *builder, int rank);
