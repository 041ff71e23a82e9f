
/* The kernel @id@. */
typedef struct {@shape_fields@ } @p@_shape;
typedef struct {@config_fields@ } @p@_config;
typedef struct { tuned_device device; @p@_shape shape; @p@_config config; bool lendable; } @p@_winner;
@string_values@@each_macro@
static const @p@_winner @p@_winners[] = {
@winners@    {{NULL, 0, 0, 0}, @zero_shape@, @zero_config@, false}, /* The end. */
};

static const tuned__candidate @p@__candidates[] = {
@candidates@    {-1, 0, 0, {NULL, NULL, NULL}, 0, 0, 0, 0, 0, -1}, /* The end. */
};

static const tuned__bound @p@__bounds[] = {
    {-1, 0, 0},
@bounds@};

static inline @p@_config @p@_default(tuned_device device, @p@_shape shape) {
    bool ok = true;
@default@    (void)&ok, (void)device, (void)shape;
    return config;
}

static inline bool @p@_allows(tuned_device device, @p@_shape shape, @p@_config config) {
    bool ok = true;
@constraints@    (void)device, (void)shape, (void)config;
    return ok;
}

/* The blocks that it launches; or 0 unless the constraints hold, the computed arguments fit, and the
   launch is within the limits. */
static inline int64_t @p@__blocks(tuned_device device, @p@_shape shape, @p@_config config, const tuned__candidate *candidate) {
    bool ok = @p@_allows(device, shape, config);
@launch@    return ok && tuned__can_launch(device, candidate, &launch) ? launch.grid[0] * launch.grid[1] * launch.grid[2] : 0;
}

/* The index of the winner that a device's rule picks. */
static inline int @p@__pick(int rule, @p@_shape shape) {
    bool ok = true;
@rules@    (void)&ok, (void)rule, (void)shape;
    return TUNED__NOTHING;
}

static inline @p@_config @p@_select(tuned_device device, @p@_shape shape) {
    const bool borrow = @borrow@, has_same_across = @has_same_across@;
    const tuned__model model = @model@;
    const @p@_config fallback = @p@_default(device, shape);
    const tuned__candidate *chosen = NULL, *candidate;
    /* The device's own winners are asked first; then those of each other rule, or all the others. */
    for (int source = -1; !chosen && source < (borrow ? @sources@ : 0); source++) {
        const tuned__candidate *picked = NULL;
        tuned__near nearest[2] = {{NULL, 0, false}, {NULL, 0, false}};
        int pick = TUNED__NOTHING;
        bool is_first = true, is_pick_valid = false;
        for (candidate = @p@__candidates; !chosen && candidate->winner >= 0; candidate++) {
            const @p@_winner *winner = &@p@_winners[candidate->winner];
            if (source != (tuned__is_same(device, model, winner->device, candidate->model) ? -1 : candidate->rule)) continue;
            if (!tuned__runs(device, model, candidate)) continue;
            if (is_first) pick = @p@__pick(candidate->rule, shape), is_first = false;
            /* The fields of `same_across` are the winner's own, so that they decide nothing. */
            const @p@_shape like = @like@;
            const int64_t fields[] = {@p@__blocks(device, like, winner->config, candidate)@fields@};
            if (candidate->winner == pick) picked = candidate, is_pick_valid = fields[0] > 0;
            if (fields[0] == 0) continue;
            if (@same_shape@) chosen = candidate;
            const tuned__near found = {candidate, @distance@, tuned__all_hold(@p@__bounds + candidate->bounds, fields)};
            if (borrow && winner->lendable) tuned__keep_nearest(nearest, found);
        }
        if (chosen) break;
        if (pick != TUNED__NOTHING && !is_pick_valid) return fallback;
        if (picked) chosen = picked;
        else if (nearest[0].is_within_bounds) chosen = nearest[0].candidate;
        else if (nearest[1].is_within_bounds) chosen = nearest[1].candidate;
        /* `candidate` is now the end of the list, whose binary uses nothing. */
        else if (nearest[0].candidate && (has_same_across || @p@__blocks(device, shape, fallback, candidate))) return fallback;
        else chosen = nearest[0].candidate;
    }
    if (!chosen) return fallback;
    const @p@_config config = @p@_winners[chosen->winner].config;
    return !has_same_across || @p@__blocks(device, shape, config, chosen) ? config : fallback;
}
