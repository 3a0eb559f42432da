use serde_json::json;

use super::*;
use crate::salt::msgpack::testing::from_json;
use crate::salt::testing::*;

/// Signs in to a master whose load `answer` makes from the request.
fn sign_in(signer: &PrivateKey, answer: impl Fn(&[u8]) -> MapBuilder) -> Result<Answer, BadAnswer> {
    let credentials = credentials();
    let attempt = SignIn::new(&credentials).unwrap();
    attempt.read(&envelope("clear", &answer(&attempt.request()).finish(), Some(signer)))
}

#[test]
fn requests_go_under_the_session_key_or_else_the_shared_one() {
    for (session_key, for_requests) in [(Some(2), 2), (None, 1)] {
        let answer = sign_in(&MASTER_KEY, |request| acceptance(request, 1, session_key, 4505));
        let Ok(Answer::Accepted(session)) = answer else { panic!("not accepted") };
        assert!(*session.publications == crypticle(1) && *session.requests == crypticle(for_requests));
        assert_eq!((session.publish_port, session.master_key), (4505, MASTER_KEY.public().unwrap()));
    }
}

#[test]
fn an_answer_signed_by_another_key_is_refused() {
    let answer = sign_in(&OTHER_KEY, |request| acceptance(request, 1, None, 4505));
    assert_eq!(answer.err(), Some(BadAnswer::Signature("PKCS1v15-SHA1")));
}

#[test]
fn a_shared_key_that_the_master_did_not_sign_is_refused() {
    let signature = MASTER_KEY.sign_token(b"another key").unwrap();
    let answer = sign_in(&MASTER_KEY, |request| {
        acceptance(request, 1, None, 4505).put("sig", Bin(&signature)).clone()
    });
    assert_eq!(answer.err(), Some(BadAnswer::Signature("X9.31")));
}

#[test]
fn the_answer_to_an_earlier_sign_in_is_refused() {
    let earlier = SignIn::new(&credentials()).unwrap().request();
    assert_eq!(sign_in(&MASTER_KEY, |_| acceptance(&earlier, 1, None, 4505)).err(), Some(BadAnswer::Nonce));
    let rejection = answer_to(&earlier).put("ret", false).clone();
    assert_eq!(sign_in(&MASTER_KEY, |_| rejection.clone()).err(), Some(BadAnswer::Nonce));
}

#[test]
fn denials_are_told_apart_and_keep_their_signature() {
    for (ret, meaning) in
        [(json!(true), Denial::Pending), (json!(false), Denial::Rejected), (json!("full"), Denial::Full)]
    {
        let ret = from_json(&ret);
        let answer = sign_in(&MASTER_KEY, |request| {
            answer_to(request).put("ret", Value::parse(&ret).unwrap()).clone()
        });
        let Ok(Answer::Denied(denial, signed)) = answer else { panic!("not denied") };
        assert_eq!(denial, meaning);
        assert!(signed.is_by(&MASTER_KEY.public().unwrap()) && !signed.is_by(&OTHER_KEY.public().unwrap()));
    }
}

#[test]
fn an_unsigned_answer_is_an_error_that_names_the_cause() {
    let credentials = credentials();
    let read = |reply| SignIn::new(&credentials).unwrap().read(&from_json(&reply)).err().unwrap();
    assert_eq!(read(json!({"load": {"ret": "bad enc algo"}})), BadAnswer::Algorithm);
    assert_eq!(read(json!("bad load")), BadAnswer::Unexpected("bad load".into()));
    assert_eq!(read(json!({"load": {"ret": false}})), BadAnswer::Field("sig"));
}
