//! What we rely on of GitHub's schema. These are allow-lists: a new field stays closed.

/// Fields that lead from a part of a repository only to other parts of it.
const INNER: &str = "nodes edges node pageInfo \
    pullRequest pullRequests issue issues issueOrPullRequest pinnedIssues \
    comments comment commentEdge replyTo reactionGroups thread subject labelable assignable \
    reviews latestReviews latestOpinionatedReviews reviewRequests reviewThreads pullRequestReview \
    files commits commit mergeCommit potentialMergeCommit originalCommit parents history signature \
    autoMergeRequest mergeQueueEntry branchProtectionRule subIssuesSummary \
    statusCheckRollup status contexts checkRunCountsByState statusContextCountsByState \
    checkSuite checkSuites checkRuns annotations steps workflowRun workflow \
    label labels milestone milestones release releases latestRelease releaseAssets \
    projects discussion discussions discussionCategories \
    defaultBranchRef baseRef ref refs target object tree entries \
    issueTemplates pullRequestTemplates contactLinks codeOfConduct licenseInfo fundingLinks \
    languages primaryLanguage repositoryTopics";

/// What may be asked of anything else: people, projects, forks and linked issues.
const OUTER: &str = "nodes edges node pageInfo hasNextPage endCursor cursor totalCount __typename \
    id databaseId login name nameWithOwner slug email number title url sshUrl resourcePath state \
    closed date avatarUrl description color optionId \
    owner organization team teams user users author repository parent defaultBranchRef project column \
    fieldValueByName hasIssuesEnabled hasWikiEnabled isPrivate isFork viewerPermission \
    mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed aheadBy behindBy status";

/// Each mutation, and the key of its input that names what it changes.
pub const MUTATIONS: [(&str, &str); 18] = [
    ("createPullRequest", "repositoryId"),
    ("updatePullRequest", "pullRequestId"),
    ("closePullRequest", "pullRequestId"),
    ("reopenPullRequest", "pullRequestId"),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("convertPullRequestToDraft", "pullRequestId"),
    ("requestReviews", "pullRequestId"),
    ("requestReviewsByLogin", "pullRequestId"),
    (REVIEW, "pullRequestId"),
    ("addPullRequestReviewThreadReply", "pullRequestReviewThreadId"),
    ("resolveReviewThread", "threadId"),
    ("unresolveReviewThread", "threadId"),
    ("addComment", "subjectId"),
    ("updateIssueComment", "id"),
    ("addLabelsToLabelable", "labelableId"),
    ("removeLabelsFromLabelable", "labelableId"),
    ("addAssigneesToAssignable", "assignableId"),
    ("replaceActorsForAssignable", "assignableId"),
];
pub const REVIEW: &str = "addPullRequestReview";

/// The other keys that a mutation's input may have. None of them can name another repository's
/// object, but for the two that are checked like the first.
const INPUT: &str = "clientMutationId title body draft state maintainerCanModify \
    baseRefName headRefName headRepositoryId milestoneId labelIds union \
    assigneeIds actorIds actorLogins userIds userLogins botIds botLogins teamIds teamSlugs \
    event commitOID comments threads pullRequestReviewId";
/// GitHub's answer would be a credential.
pub const CLONE_TOKEN: &str = "tempCloneToken";

pub fn is_input(key: &str) -> bool {
    INPUT.split_whitespace().any(|known| known == key)
}

pub fn is_inner(field: &str) -> bool {
    INNER.split_whitespace().any(|known| known == field)
}

pub fn is_outer(field: &str) -> bool {
    OUTER.split_whitespace().any(|known| known == field)
}

/// Whether a search can find nothing but what is in `repository`.
pub fn keeps_to(search: &str, repository: &str) -> bool {
    let lower = search.to_lowercase();
    let own = format!("repo:{}", repository.to_lowercase());
    let mut words = lower.split(|c: char| !c.is_alphanumeric());
    // Several places add up, and an operator could make ours optional.
    let places = ["repo:", "org:", "user:", "owner:"].map(|key| lower.matches(key).count());
    outermost(&lower).is_some_and(|text| text.split(' ').any(|word| word == own))
        && places == [1, 0, 0, 0]
        && lower.matches('@').count() == lower.matches(":@").count()
        && !words.any(|word| ["or", "not"].contains(&word))
        && !lower.contains(['\\', '\'', '`'])
}

/// A search with its quotes and parentheses emptied, unless parsers could disagree on where they end.
fn outermost(search: &str) -> Option<String> {
    let (mut outer, mut depth, mut is_quoted, mut last) = (String::new(), 0usize, false, ' ');
    for next in search.chars() {
        let has_closed = last == '"' && !is_quoted;
        match next {
            _ if has_closed && !" ,)".contains(next) => return None,
            '"' if !is_quoted && !" :,(-".contains(last) => return None,
            '"' => is_quoted = !is_quoted,
            '(' if !is_quoted => depth += 1,
            ')' if !is_quoted => depth = depth.checked_sub(1)?,
            _ => {}
        }
        if depth == 0 && !is_quoted {
            outer.push(next);
        }
        last = next;
    }
    (depth == 0 && !is_quoted).then_some(outer)
}
