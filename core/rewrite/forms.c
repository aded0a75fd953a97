/* Choosing a site's form. */
#include "base/text.h"
#include "rewrite/groups.h"

enum { NO_FORM = -1 };

typedef struct {
    Match *m;
    const FormChoice *choice;
    Group *group;
    int n_forms;
    bool suits[MAX_FORMS]; /* it is not avoided, and the site has what it needs */
    bool open[MAX_FORMS];  /* it is priced too, and has not failed at this site */
} Chooser;

static const Form *form_at(const Chooser *chooser, int index)
{
    return &chooser->m->rule->forms[index];
}

static const Price *price_at(const Chooser *chooser, int index)
{
    return chooser->group->forms[index].price;
}

/* It stays staged if it fits. */
static bool stage_form(const Chooser *chooser, int index)
{
    Match *m = chooser->m;
    StagingMark mark = staging_mark(m);
    if (chooser->n_forms > 1)
        note(m, (Note){"form", form_at(chooser, index)->name, 0});
    if (form_at(chooser, index)->emit(m, chooser->choice->site) && staging_would_hold(m))
        return true;
    staging_roll_back(m, &mark);
    return false;
}

static const Price *try_pricing(const Chooser *chooser, int index)
{
    Match *m = chooser->m;
    if (chooser->choice->tradeoff) {
        Price given = price_of_tradeoff(chooser->choice->tradeoff);
        return CLONE(m->job, &given);
    }
    StagingMark mark = staging_mark(m);
    m->site = NULL; /* a trial reports no decline */
    m->staging->hidden_cost = (Cost){0};
    bool fits = stage_form(chooser, index);
    Price price = fits ? price_staged(m) : (Price){0};
    staging_roll_back(m, &mark);
    return fits ? CLONE(m->job, &price) : NULL;
}

static bool has_fresh_price(const Chooser *chooser, int index)
{
    Match *m = chooser->m;
    Candidate *candidate = &chooser->group->forms[index];
    if (candidate->price && candidate->round == m->staging->round)
        return true;
    const Price *price = try_pricing(chooser, index);
    if (price) {
        candidate->price = price;
        candidate->round = m->staging->round;
    }
    return price != NULL;
}

static void find_candidates(Chooser *chooser)
{
    Match *m = chooser->m;
    for (int i = 0; i < chooser->n_forms; i++) {
        const Form *form = form_at(chooser, i);
        chooser->suits[i] = !plan_has(m->plan, CHOICE_AVOID, form->name) &&
                            (!form->needs || form->needs(m, chooser->choice->site));
        chooser->open[i] = chooser->suits[i] && has_fresh_price(chooser, i);
    }
}

static double speedup_over_site(const Chooser *chooser, int index)
{
    const Price *price = price_at(chooser, index);
    const Target *target = chooser->m->target;
    /* The moves around a fast kernel often cancel against those of the next site. */
    return speedup_pays(kernel_speedup(target, form_at(chooser, index)->kernel))
               ? least_felt_speedup(target, price->emitted, &price->removed)
               : least_speedup(target, &price->emitted, &price->removed);
}

static bool pays(const Chooser *chooser, int index)
{
    const Tradeoff *tradeoff = chooser->choice->tradeoff;
    return chooser->open[index] && (tradeoff ? tradeoff_pays(chooser->m->target, tradeoff)
                                             : speedup_pays(speedup_over_site(chooser, index)));
}

static double speedup_over_rivals(const Chooser *chooser, int index)
{
    double least = 1;
    for (int i = 0; i < chooser->n_forms; i++) {
        if (i == index || !pays(chooser, i))
            continue;
        Cost own = price_beside(price_at(chooser, index), price_at(chooser, i));
        Cost rival = price_beside(price_at(chooser, i), price_at(chooser, index));
        double speedup = least_speedup(chooser->m->target, &own, &rival);
        least = MIN(least, speedup);
    }
    return least;
}

/* Where each form loses to another at some size, the one that loses least. */
static int best_form(const Chooser *chooser)
{
    int best = NO_FORM;
    double best_speedup = 0;
    for (int i = 0; i < chooser->n_forms && !speedup_pays(best_speedup); i++) {
        if (chooser->m->forced && chooser->open[i])
            return i;
        double speedup = pays(chooser, i) ? speedup_over_rivals(chooser, i) : 0;
        if (speedup > best_speedup) {
            best = i;
            best_speedup = speedup;
        }
    }
    return best;
}

/* The last form is the plainest, and so the one to speak of. */
static int last_open_form(const Chooser *chooser)
{
    int index = chooser->n_forms - 1;
    while (index != NO_FORM && !chooser->open[index])
        index--;
    return index;
}

static bool take(Chooser *chooser, int index)
{
    chooser->open[index] = stage_form(chooser, index);
    if (chooser->open[index])
        chooser->m->staging->taken = &chooser->group->forms[index];
    return chooser->open[index];
}

static bool take_planned(Chooser *chooser)
{
    Group *group = chooser->group;
    for (int i = 0; i < chooser->n_forms; i++) {
        if (chooser->open[i] && text_equal(form_at(chooser, i)->name, group->planned) &&
            take(chooser, i))
            return true;
    }
    if (!group->warned)
        model_warn(
            chooser->m->model,
            "the plan's form '%.60s' does not fit a match of %s (%s), which gets the default",
            group->planned, group->rule->name, group->key);
    group->warned = true;
    return false;
}

static bool decline_slow(Match *m, double speedup)
{
    return decline(m, WHY_NOT_PROFITABLE,
                   "on the %s provider, it would run at as little as %.2f times the speed of the "
                   "unfused nodes",
                   m->target->provider->name, speedup);
}

static bool decline_tradeoff(Match *m, const Tradeoff *tradeoff)
{
    if (!target_has_rates(m->target))
        return decline(m, WHY_NOT_PROFITABLE,
                       "the %s provider would wait in each run for a copy from the GPU",
                       m->target->provider->name);
    return decline(m, WHY_NOT_PROFITABLE,
                   "it would save too little to justify an overhead of %.1f%% on other inputs",
                   100 * tradeoff_burden(m->target, tradeoff));
}

/* No form fits. Each is staged once more, for its reason. */
static bool decline_unfit(Chooser *chooser)
{
    Match *m = chooser->m;
    for (int i = 0; i < chooser->n_forms && !chooser->choice->tradeoff; i++) {
        double speedup = kernel_speedup(m->target, form_at(chooser, i)->kernel);
        StagingMark mark = staging_mark(m);
        if (chooser->suits[i] && (m->forced || speedup_pays(speedup)))
            stage_form(chooser, i);
        else if (chooser->suits[i] && i == chooser->n_forms - 1)
            decline_slow(m, speedup);
        staging_roll_back(m, &mark);
    }
    return false;
}

bool take_form(Match *m, FormChoice choice)
{
    Chooser chooser = {m, &choice, group_of_site(m, &choice),
                       .n_forms = (int)MIN(m->rule->n_forms, MAX_FORMS)};
    const char *planned = chooser.group->planned;
    find_candidates(&chooser);
    if (last_open_form(&chooser) == NO_FORM)
        return decline_unfit(&chooser);
    if (planned && text_equal(planned, FORM_NONE)) {
        group_leave_site(m, chooser.group);
        decline(m, WHY_NOT_PROFITABLE, "the plan leaves it alone");
        return advise(m, "optimize without the plan to fuse it all the same");
    }
    if (planned && take_planned(&chooser))
        return true;
    for (int best = best_form(&chooser); best != NO_FORM; best = best_form(&chooser)) {
        if (take(&chooser, best))
            return true;
    }
    int plainest = last_open_form(&chooser);
    if (plainest == NO_FORM)
        return decline_unfit(&chooser);
    group_leave_site(m, chooser.group);
    return choice.tradeoff ? decline_tradeoff(m, choice.tradeoff)
                           : decline_slow(m, speedup_over_site(&chooser, plainest));
}
